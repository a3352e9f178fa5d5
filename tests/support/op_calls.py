"""One call of a TensorFlow op, to run in TensorFlow and to hand to our shape rules and evaluators."""

import inspect
from dataclasses import dataclass
from functools import cache

import numpy as np
import tensorflow as tf
from tensorflow.python.framework import op_def_registry

REJECTIONS = (tf.errors.OpError, ValueError, TypeError)


@dataclass(frozen=True, eq=False)
class Call:
    """Each input is an array, another Call (its first output), an Output, or a tuple of those for a list."""

    op: str
    inputs: tuple
    attrs: dict
    after: tuple = ()

    def __repr__(self):
        with np.printoptions(threshold=64):
            return f"{self.op}{self.inputs} {self.attrs}"

    def __getitem__(self, port):
        return Output(self, port)

    @property
    def flat_inputs(self):
        return [x for given in self.inputs for x in (given if isinstance(given, tuple) else [given])]


@dataclass(frozen=True)
class Output:
    call: Call
    port: int


def call(op, *inputs, after=(), **attrs):
    """Python numbers, strings and lists become int32, float32 and string tensors."""
    return Call(op, tuple(map(_as_input, inputs)), attrs, after)


def _as_input(value):
    if isinstance(value, tuple):
        return tuple(map(_as_input, value))
    if isinstance(value, Call | Output | np.ndarray):
        return value
    array = np.asarray(value)
    if isinstance(value, np.generic):
        return array
    kind = array.dtype.kind if array.size else "i"
    return array.astype({"i": np.int32, "f": np.float32, "S": object, "b": bool}[kind])


@cache
def _parameters(op):
    return list(inspect.signature(getattr(tf.raw_ops, op)).parameters)


def apply(case, to_tensor):
    """Calls the op, eagerly or in the current graph."""
    inputs = [list(map(to_tensor, x)) if isinstance(x, tuple) else to_tensor(x) for x in case.inputs]
    return getattr(tf.raw_ops, case.op)(**dict(zip(_parameters(case.op), inputs, strict=False)), **case.attrs)


def run_eagerly(case):
    result = apply(case, lambda x: tf.constant(x, tf.as_dtype(x.dtype)))
    return [as_array(x.numpy()) for x in (result if isinstance(result, list | tuple) else [result])]


def as_array(value):
    return np.array(value, object) if isinstance(value, bytes) else np.asarray(value)


def plain(value):
    """An attribute value as rules and evaluators take it."""
    if isinstance(value, list | tuple):
        return tuple(map(plain, value))
    if isinstance(value, tf.DType):
        return value.as_datatype_enum
    if hasattr(value, "unknown_rank"):
        return None if value.unknown_rank else tuple(None if dim.size < 0 else dim.size for dim in value.dim)
    return value.encode() if isinstance(value, str) else value


_op_def = cache(op_def_registry.get)


def attrs_of(case):
    """The defaults, the types of the inputs, and the given attributes of a call on arrays."""
    op_def, attrs = _op_def(case.op), {}
    for attr in op_def.attr:
        if kind := attr.default_value.WhichOneof("value"):
            attrs[attr.name] = tuple(attr.default_value.list.i) if kind == "list" else getattr(attr.default_value, kind)
    for argument, given in zip(op_def.input_arg, case.inputs, strict=True):
        if argument.type_attr:
            attrs[argument.type_attr] = tf.as_dtype((given[0] if isinstance(given, tuple) else given).dtype)
    if case.op == "Squeeze":  # the one attribute that Python renames
        attrs["squeeze_dims"] = case.attrs["axis"]
    return {name: plain(value) for name, value in (attrs | case.attrs).items()}
