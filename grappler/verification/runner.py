"""A model in TensorFlow, loaded as a server would load it: variables, then assets and the init op."""

import math
import re
import zlib
from collections.abc import Iterable, Iterator, Mapping
from contextlib import contextmanager
from typing import Any, TypeAlias

import numpy as np

from grappler import protos
from grappler.graph.attributes import shape_of_proto, shape_proto
from grappler.graph.facts import Shape
from grappler.graph.names import node_name, split_name, tensor_name
from grappler.graph.traits import VARIABLES
from grappler.schema import dtypes
from grappler.schema.dtypes import Array
from grappler.schema.messages import Message
from grappler.verification.runtime import import_tensorflow, import_unoptimized, plain_config
from grappler.verification.subject import Subject

Values: TypeAlias = dict[str, Array]

RUN_TIMEOUT_SECONDS = 120
_MAX_REASON_CHARACTERS = 300
_NEVER_NEGATIVE = re.compile(r"variance|adam|rms|adagrad|adadelta|ftrl|accum", re.IGNORECASE)


class RunFailure(Exception):
    """TensorFlow could not import or run a model. `is_final` if no other input could help."""

    def __init__(self, reason: str, is_final: bool = False) -> None:
        super().__init__(reason)
        self.is_final = is_final


@contextmanager
def _running() -> Iterator[None]:
    errors = import_tensorflow().errors
    try:
        yield
    except (errors.OpError, ValueError, TypeError, KeyError, RuntimeError) as error:
        # TensorFlow puts a traceback of our own code first.
        text = getattr(error, "message", str(error)).partition("Original stack trace")[0]
        text = re.sub(r"Graph execution error:.*?(?=\nNode: |\Z)", "", text, flags=re.DOTALL) or text
        final = (errors.DeadlineExceededError, errors.FailedPreconditionError, errors.NotFoundError)
        raise RunFailure(" ".join(text.split())[:_MAX_REASON_CHARACTERS], isinstance(error, final)) from error


class Runner:
    def __init__(self, subject: Subject, outputs: Iterable[str], shapes: Mapping[str, Shape], is_lenient: bool) -> None:
        """`shapes` override those of placeholders.

        If `is_lenient`, only what the outputs need is imported, without its recorded shapes and its placement:
        old files often have wrong ones, or ops that no longer exist.
        """
        self.subject = subject
        self.seeded: set[str] = set()  # the variables that got made-up values
        needed = subject.needed([*outputs, *subject.init_ops])
        self._variables = [name for name in needed if subject.op(name) in VARIABLES]
        graph_def = protos.GraphDef()
        graph_def.CopyFrom(subject.graph_def)
        if is_lenient:
            loading = [*subject.restore_ops, subject.shell.saver_def.filename_tensor_name, *subject.asset_paths]
            _keep_only(graph_def, {*needed, *subject.needed(loading)})
        for node in graph_def.node:
            if (name := f"{node.name}:0") in shapes:
                node.attr["shape"].shape.CopyFrom(shape_proto(shapes[name]))
        tf = import_tensorflow()
        with _running():
            self.graph = import_unoptimized(graph_def)
            with self.graph.as_default():
                self._idle = tf.no_op("grappler_verify")
                self._handles = {name: _Variable(self.graph.get_operation_by_name(name)) for name in self._variables}

    def tensor(self, name: str) -> Any:
        """None if the graph lacks it."""
        try:
            return self.graph.get_tensor_by_name(name)
        except (KeyError, ValueError):
            return None

    @contextmanager
    def session(self, inherited: Mapping[str, Array] | None = None) -> Iterator["Session"]:
        """A fresh one. Variables that no checkpoint restores get their `inherited` values, or seeded ones."""
        config = plain_config()
        config.operation_timeout_in_ms = 1000 * RUN_TIMEOUT_SECONDS
        with import_tensorflow().compat.v1.Session(graph=self.graph, config=config) as raw:
            session, subject = Session(self, raw), self.subject
            with _running():
                raw.run(self._idle)  # places the whole graph
            for name in subject.restore_ops:
                session.run_op(
                    name, {tensor_name(subject.shell.saver_def.filename_tensor_name): str(subject.checkpoint)}
                )
            with _running():
                self._fill_variables(raw, inherited or {})
            session.initial_values = session.read(self._variables)
            for name in subject.init_ops:
                session.run_op(name, {})
            yield session

    def _fill_variables(self, raw: Any, inherited: Mapping[str, Array]) -> None:
        subject, stored = self.subject, None
        if subject.checkpoint is not None and not subject.restore_ops and self._variables:  # a graph without a saver
            stored = import_tensorflow().train.load_checkpoint(str(subject.checkpoint))
        assignments, feed = [], {}
        for name in self.variables_that_are(raw, initialized=False):
            variable = self._handles[name]
            if stored is not None and stored.has_tensor(name):
                value = stored.get_tensor(name)
            elif name in inherited:
                value = inherited[name]
            elif (value := _seeded_value(name, variable.dtype, variable.shape)) is None:
                continue
            else:
                self.seeded.add(name)
            assignments.append(variable.assign)
            feed[variable.new_value] = value
        raw.run(assignments, feed)

    def variables_that_are(self, raw: Any, initialized: bool) -> list[str]:
        states = raw.run({name: variable.is_initialized for name, variable in self._handles.items()})
        return [name for name, state in states.items() if state == initialized]

    def read_variables(self, raw: Any, names: Iterable[str]) -> Values:
        ready = set(self.variables_that_are(raw, initialized=True))
        handles = {name: self._handles[name] for name in names if name in ready}
        values = raw.run({name: handle.value for name, handle in handles.items() if dtypes.to_numpy(handle.dtype)})
        return {name: _as_array(value) for name, value in values.items()}


class Session:
    def __init__(self, runner: Runner, raw: Any) -> None:
        self._runner = runner
        self._raw = raw
        self.initial_values: Values = {}  # of the variables, before the init op

    def run(self, outputs: Mapping[str, str], feed: Mapping[str, Any]) -> dict[str, Array | None]:
        """By label. A node without outputs is just run, and so is one that gives a handle: their value is None."""
        with _running():
            values = self._raw.run({label: self._fetch(name) for label, name in outputs.items()}, self._feed(feed))
        return {label: None if value is None else _as_array(value) for label, value in values.items()}

    def run_op(self, name: str, feed: Mapping[str, Any]) -> None:
        with _running():
            self._raw.run(self._runner.graph.get_operation_by_name(node_name(name)), self._feed(feed))

    def read(self, variables: list[str]) -> Values:
        with _running():
            return self._runner.read_variables(self._raw, variables) if variables else {}

    def _fetch(self, name: str) -> Any:
        node, port = split_name(name)
        operation = self._runner.graph.get_operation_by_name(node)
        if port == 0 and not operation.outputs:
            return operation
        tensor = self._runner.graph.get_tensor_by_name(name)
        return operation if tensor.dtype.base_dtype.as_datatype_enum in (dtypes.RESOURCE, dtypes.VARIANT) else tensor

    def _feed(self, feed: Mapping[str, Any]) -> dict[Any, Any]:
        """An input that the graph lacks is one that it does not need."""
        named = {**self._runner.subject.asset_paths, **feed}
        return {tensor: value for name, value in named.items() if (tensor := self._runner.tensor(name)) is not None}


class _Variable:
    """Adds the ops that set and read a variable of either kind."""

    def __init__(self, operation: Any) -> None:
        tf, handle = import_tensorflow(), operation.outputs[0]
        dtype = operation.get_attr("dtype")
        self.dtype: int = dtype.as_datatype_enum
        self.shape = shape_of_proto(operation.get_attr("shape"))
        self.new_value = tf.compat.v1.placeholder(dtype)
        if operation.type == "VarHandleOp":
            self.assign = tf.raw_ops.AssignVariableOp(resource=handle, value=self.new_value)
            self.is_initialized = tf.raw_ops.VarIsInitializedOp(resource=handle)
            self.value = tf.raw_ops.ReadVariableOp(resource=handle, dtype=dtype)
        else:
            self.assign = tf.raw_ops.Assign(ref=handle, value=self.new_value, validate_shape=False).op
            self.is_initialized = tf.raw_ops.IsVariableInitialized(ref=handle)
            self.value = handle


def _as_array(value: Any) -> Array:
    """A copy, since a variable's buffer is written in place."""
    return np.array(value, object if isinstance(value, bytes) else None)


def _seeded_value(name: str, dtype: int, shape: Shape) -> Array | None:
    """It depends on the name alone, and is scaled so that deep networks neither overflow nor fade."""
    numpy_type, rng = dtypes.to_numpy(dtype), np.random.default_rng(zlib.crc32(name.encode()))
    sizes = [size for size in shape or () if isinstance(size, int)]
    if numpy_type is None or shape is None or len(sizes) < len(shape):
        return None
    if dtype == dtypes.STRING:
        return np.full(sizes, name.encode(), object)
    if dtype not in dtypes.FLOATS | dtypes.COMPLEXES:
        return rng.integers(0, 2, sizes).astype(numpy_type)
    if len(sizes) < 2 or _NEVER_NEGATIVE.search(name):
        return rng.uniform(0.25, 1, sizes).astype(numpy_type)
    return (rng.standard_normal(sizes, np.float32) / math.sqrt(max(math.prod(sizes[:-1]), 1))).astype(numpy_type)


def _keep_only(graph_def: Message, names: set[str]) -> None:
    kept = [node for node in graph_def.node if node.name in names]
    del graph_def.node[:]
    graph_def.node.extend(kept)
    for node in graph_def.node:
        node.device = ""
        for attr in ("_class", "_output_shapes"):
            node.attr.pop(attr, None)
