"""A model in TensorFlow, loaded as a server would load it: variables, then assets and the init op."""

import re
from collections.abc import Iterable, Iterator, Mapping
from contextlib import contextmanager
from typing import Any, TypeAlias

import numpy as np

from grappler import protos
from grappler.graph.attributes import shape_proto
from grappler.graph.names import node_name, split_name, tensor_name
from grappler.ops.facts import Shape
from grappler.ops.traits import VARIABLES
from grappler.schema import dtypes
from grappler.schema.dtypes import Array
from grappler.schema.messages import Message
from grappler.verification.runtime import import_tensorflow, import_unoptimized, plain_config
from grappler.verification.subject import Subject
from grappler.verification.variables import Variable, seeded_value

Values: TypeAlias = dict[str, Array]

RUN_TIMEOUT_SECONDS = 120
_MAX_REASON_CHARACTERS = 300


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
        graph_def = protos.GraphDef()
        graph_def.CopyFrom(subject.graph_def)
        if is_lenient:
            loading = [*subject.restore_ops, subject.meta_graph.saver_def.filename_tensor_name, *subject.asset_paths]
            _keep_only(graph_def, {*needed, *subject.needed(loading)})
        for node in graph_def.node:
            if (name := f"{node.name}:0") in shapes:
                node.attr["shape"].shape.CopyFrom(shape_proto(shapes[name]))
        tf = import_tensorflow()
        with _running():
            self.graph = import_unoptimized(graph_def)
            with self.graph.as_default():
                self.idle_op: str = tf.no_op("idle").name
                self.variables = {
                    name: Variable(self.graph.get_operation_by_name(name))
                    for name in needed
                    if subject.op(name) in VARIABLES
                }

    def tensor(self, name: str) -> Any:
        """None if the graph lacks it."""
        try:
            return self.graph.get_tensor_by_name(name)
        except (KeyError, ValueError):
            return None

    @contextmanager
    def session(self, inherited: Values | None = None) -> Iterator["Session"]:
        """A fresh one. Variables that no checkpoint restores get their `inherited` values, or seeded ones."""
        config = plain_config()
        config.operation_timeout_in_ms = 1000 * RUN_TIMEOUT_SECONDS
        with import_tensorflow().compat.v1.Session(graph=self.graph, config=config) as raw:
            yield Session(self, raw, inherited or {})


class Session:
    def __init__(self, runner: Runner, raw: Any, inherited: Values) -> None:
        self._runner = runner
        self._raw = raw
        subject = runner.subject
        self._run_op(runner.idle_op, {})  # places the whole graph
        for name in subject.restore_ops:
            self._run_op(
                name, {tensor_name(subject.meta_graph.saver_def.filename_tensor_name): str(subject.checkpoint)}
            )
        with _running():
            self._fill_variables(inherited)
        self.initial_values = self.read(runner.variables)
        for name in subject.init_ops:
            self._run_op(name, {})

    def run(self, outputs: Mapping[str, str], feed: Mapping[str, Any]) -> dict[str, Array | None]:
        """By label. A node without outputs is just run, and so is one that gives a handle: their value is None."""
        with _running():
            values = self._raw.run({label: self._fetch(name) for label, name in outputs.items()}, self._feed(feed))
        return {label: None if value is None else _as_array(value) for label, value in values.items()}

    def read(self, names: Iterable[str]) -> Values:
        """Those of these variables that have a value."""
        variables = {name: self._runner.variables[name] for name in names if name in self._runner.variables}
        with _running():
            ready = self._raw.run({name: variable.is_initialized for name, variable in variables.items()})
            values = self._raw.run(
                {
                    name: variable.value
                    for name, variable in variables.items()
                    if ready[name] and dtypes.to_numpy(variable.dtype)
                }
            )
        return {name: _as_array(value) for name, value in values.items()}

    def _fill_variables(self, inherited: Values) -> None:
        subject, variables, stored = self._runner.subject, self._runner.variables, None
        if subject.checkpoint is not None and not subject.restore_ops and variables:  # a graph without a saver
            stored = import_tensorflow().train.load_checkpoint(str(subject.checkpoint))
        ready = self._raw.run({name: variable.is_initialized for name, variable in variables.items()})
        values = {}
        for name in (name for name in variables if not ready[name]):
            if stored is not None and stored.has_tensor(name):
                values[name] = stored.get_tensor(name)
            elif name in inherited:
                values[name] = inherited[name]
            elif (value := seeded_value(name, variables[name].dtype, variables[name].shape)) is not None:
                values[name] = value
                self._runner.seeded.add(name)
        feed = {variables[name].new_value: value for name, value in values.items()}
        self._raw.run([variables[name].assign for name in values], feed)

    def _run_op(self, name: str, feed: Mapping[str, Any]) -> None:
        with _running():
            self._raw.run(self._runner.graph.get_operation_by_name(node_name(name)), self._feed(feed))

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


def _as_array(value: Any) -> Array:
    """A copy, since a variable's buffer is written in place."""
    return np.array(value, object if isinstance(value, bytes) else None)


def _keep_only(graph_def: Message, names: set[str]) -> None:
    kept = [node for node in graph_def.node if node.name in names]
    del graph_def.node[:]
    graph_def.node.extend(kept)
    for node in graph_def.node:
        node.device = ""
        for attr in ("_class", "_output_shapes"):
            node.attr.pop(attr, None)
