"""`tf.saved_model.load`, which rebuilds a model's Python objects and runs their functions eagerly."""

from collections.abc import Iterator, Mapping
from contextlib import ExitStack, contextmanager, suppress
from functools import cached_property
from pathlib import Path
from typing import Any

import numpy as np

from grappler.schema import dtypes
from grappler.verification import gradients, samples, tables
from grappler.verification.comparison import Kind
from grappler.verification.feeds import search_feeds
from grappler.verification.loaders.base import Answer, Loader, RunFailure, Values, running
from grappler.verification.loaders.staging import staged_folder, staged_meta_graph
from grappler.verification.runtime import as_array, import_tensorflow, unoptimized_eager_mode
from grappler.verification.saved_objects import FunctionCall, ObjectPath, table_paths, variable_paths
from grappler.verification.subject import Subject


class ObjectLoader(Loader[FunctionCall]):
    name = "tf.saved_model.load"

    def __init__(self, subject: Subject, files: ExitStack, original: "ObjectLoader | None") -> None:
        """`original` is None for the original's own loader. Temporary files last as long as `files`."""
        self.subject, self._files, self.original = subject, files, original
        self.arguments: dict[tuple[ObjectPath, int], Any] = {}  # of each trace in the original, with TensorSpecs

    @cached_property
    def _folder(self) -> Path:
        return self._files.enter_context(staged_folder(self.subject, staged_meta_graph(self.subject)))

    @contextmanager
    def load(self) -> Iterator["Objects"]:
        with unoptimized_eager_mode():
            with running():
                root = import_tensorflow().saved_model.load(str(self._folder), (self.original or self).subject.tags)
            yield Objects(self, root)


class Objects:
    def __init__(self, loader: ObjectLoader, root: Any) -> None:
        self._loader, self._root = loader, root

    def find_feeds(self, call: FunctionCall) -> list[Values]:
        with running():
            function = self._function(call.path)
            trace = getattr(function, "concrete_functions", [function])[call.trace]
            arguments = self._loader.arguments[call.path, call.trace] = _parameters(trace)
            specs = [spec for name, leaf in _leaves(arguments).items() for spec in _describe(name, leaf)]
        if call.feeds and all(spec.tensor in feed for spec in specs for feed in call.feeds):
            return call.feeds
        fixed = call.feeds[0] if call.feeds else {}
        specs = [spec for spec in specs if spec.tensor not in fixed]
        bodies = self._loader.subject.function_bodies(call.functions)
        return search_feeds(specs, fixed, list(bodies), self._keys, lambda feed: self.run(call, feed))

    def run(self, call: FunctionCall, feed: Values) -> Answer:
        with running():
            if call.kind is Kind.CONTENT:
                return self._contents()
            function = self._function(call.path)
            inputs, (args, kwargs) = self._arguments(call, function, feed)
            if call.kind is Kind.OUTPUT:
                outputs = function(*args, **kwargs)
                if self._loader.original is not None and call.new_outputs:
                    outputs = outputs | {old: outputs.get(new) for old, new in call.new_outputs.items()}
                return {
                    label: value for label, value in _labelled(outputs, call.prefix).items() if label not in call.racing
                }
            with self._undoing_writes() as written:
                if call.kind is Kind.GRADIENT:
                    sources = inputs | {name: value for name, value in self._variables.items() if value.trainable}
                    return gradients.condensed(gradients.of_function(lambda: function(*args, **kwargs), sources))
                answer = _labelled(function(*args, **kwargs), call.prefix)
            return (answer or {call.labels[0]: None}) | {call.prefix + name: value for name, value in written.items()}

    def _arguments(self, call: FunctionCall, function: Any, feed: Values) -> tuple[dict[str, Any], Any]:
        """The input tensors by label, and (args, kwargs). Both models are called as the original asks."""
        tf = import_tensorflow()
        structure = (self._loader.original or self._loader).arguments[call.path, call.trace]
        leaves = _leaves(structure)
        values = {name: _filled(name, leaf, feed) for name, leaf in leaves.items()}
        args, kwargs = tf.nest.pack_sequence_as(structure, list(values.values()))
        if call.is_signature:  # freezing drops an input that is bound, or that nothing reads
            taken = _leaves(_parameters(function))
            keys = {} if self._loader.original is None else call.new_inputs
            args, kwargs = (), {key: value for name, value in values.items() if (key := keys.get(name, name)) in taken}
        return {f"input {name}": value for name, value in values.items() if isinstance(value, tf.Tensor)}, (
            args,
            kwargs,
        )

    def _find(self, path: ObjectPath) -> Any:
        """None if there is no such object."""
        found = self._root
        for name in path:
            if isinstance(found, list | tuple) and name.isdigit():
                found = {str(index): item for index, item in enumerate(found)}
            found = found.get(name) if isinstance(found, Mapping) else getattr(found, name, None)
        return found

    def _function(self, path: ObjectPath) -> Any:
        if not callable(function := self._find(path)):
            raise RunFailure(f"it has no function {'.'.join(path)}")
        return function

    @cached_property
    def _variables(self) -> dict[str, Any]:
        """By the original's paths, since names need not be unique."""
        paths = variable_paths((self._loader.original or self._loader).subject)
        found = {f"variable {'.'.join(path)}": self._find(path) for path in paths}
        return {name: value for name, value in found.items() if isinstance(value, import_tensorflow().Variable)}

    def _contents(self) -> Answer:
        values = {name: as_array(each.numpy()) for name, each in self._variables.items() if _has_value(each)}
        return {**values, **tables.labelled(self._read_tables())}

    @cached_property
    def _keys(self) -> tables.Keys:
        return tables.keys_of(self._read_tables())

    def _read_tables(self) -> dict[str, tables.Entries]:
        """By the original's paths. Those that are not initialized are left out."""
        entries = {}
        for path, types in table_paths((self._loader.original or self._loader).subject).items():
            if (handle := getattr(self._find(path), "resource_handle", None)) is not None:
                with suppress(RunFailure), running():
                    entries[".".join(path)] = tables.in_order(*(part.numpy() for part in tables.export(handle, types)))
        return entries

    @contextmanager
    def _undoing_writes(self) -> Iterator[Values]:
        """Gives the variables that changed. A training call with dropout would make every later call random."""
        written: Values = {}
        before = {name: variable.read_value() for name, variable in self._variables.items()}
        try:
            yield written
        finally:
            for name, old in before.items():
                new = self._variables[name].read_value()
                if _has_value(new) and not _is_unchanged(old, new):
                    written[name] = as_array(new.numpy())
                    self._variables[name].assign(old)


def _is_unchanged(old: Any, new: Any) -> bool:
    return bool(np.array_equal(old.numpy(), new.numpy(), equal_nan=old.dtype.is_floating))


def _has_value(tensor: Any) -> bool:
    return dtypes.to_numpy(tensor.dtype.as_datatype_enum) is not None


def _parameters(trace: Any) -> Any:
    """(args, kwargs), with a TypeSpec for each tensor. The first versions of TensorFlow 2 saved only their names."""
    if trace.structured_input_signature is not None:
        return trace.structured_input_signature
    specs = map(import_tensorflow().TensorSpec.from_tensor, trace.inputs)  # the captured ones come last
    return (), dict(zip(trace._arg_keywords or (), specs, strict=False))


def _with_paths(structure: Any) -> Iterator[tuple[tuple[Any, ...], Any]]:
    tf = import_tensorflow()
    return zip(tf.__internal__.nest.yield_flat_paths(structure), tf.nest.flatten(structure), strict=True)


def _leaves(structure: Any) -> dict[str, Any]:
    """The leaves of (args, kwargs), in `tf.nest`'s order. A signature's are named by their keys."""
    leaves: dict[str, Any] = {}
    for path, leaf in _with_paths(structure):
        name = path[1] if len(path) == 2 and path[0] == 1 else getattr(leaf, "name", None)
        leaves[name if name and name not in leaves else "/".join(map(str, path))] = leaf
    return leaves


def _describe(name: str, leaf: Any) -> list[samples.Input]:
    """What to make up for an argument: nothing for a Python value, and a dense tensor for a sparse or ragged one."""
    tf = import_tensorflow()
    if not isinstance(leaf, tf.TypeSpec):
        return []
    if not isinstance(leaf, tf.TensorSpec | tf.SparseTensorSpec | tf.RaggedTensorSpec) or not _has_value(leaf):
        raise RunFailure(f"no value can be made up for its argument {name}")
    return [samples.Input(name, leaf.dtype.as_datatype_enum, None if leaf.shape.rank is None else tuple(leaf.shape))]


def _filled(name: str, leaf: Any, feed: Values) -> Any:
    tf = import_tensorflow()
    if not isinstance(leaf, tf.TypeSpec):
        return leaf
    tensor = tf.constant(feed[name], leaf.dtype)
    if isinstance(leaf, tf.RaggedTensorSpec):
        return tf.RaggedTensor.from_tensor(tensor, ragged_rank=leaf.ragged_rank, row_splits_dtype=leaf.row_splits_dtype)
    return tf.sparse.from_dense(tensor) if isinstance(leaf, tf.SparseTensorSpec) else tensor


def _labelled(outputs: Any, prefix: str) -> Answer:
    """Each tensor of a nested result, labelled as a SignatureDef's would be."""
    tf = import_tensorflow()
    answer: Answer = {}
    for path, leaf in _with_paths(outputs):
        label = prefix + "/".join(map(str, path)) if path else prefix.removesuffix("/")
        if isinstance(leaf, tf.SparseTensor):
            parts = {f"{label}/{part}": getattr(leaf, part) for part in ("indices", "values", "dense_shape")}
        elif isinstance(leaf, tf.__internal__.CompositeTensor):
            parts = {f"{label}/{i}": part for i, part in enumerate(tf.nest.flatten(leaf, expand_composites=True))}
        else:
            parts = {label: leaf}
        for name, part in parts.items():
            answer[name] = as_array(part.numpy()) if tf.is_tensor(part) and _has_value(part) else None
    return answer
