"""The tables of shape rules and of evaluators, which the families fill.

A shape rule takes (attrs, *facts) and gives a Fact, or a list with one per output; outputs past the end of the list are
unknown. It states only what the op's kernel guarantees, which is at times less than TensorFlow's shape function claims.
It creates no Symbol but those of `derived_sizes`.

An evaluator takes (attrs, *arrays) and gives an array, a numpy scalar, or a list of them.

Both decline by raising NotModelled.
"""

from collections.abc import Callable
from typing import Any, TypeAlias, TypeVar

import numpy as np

from grappler.ops.facts import Attrs, Fact, Shape
from grappler.ops.operands import ANY, has_subnormals, is_far_from_overflow, is_integral, require
from grappler.schema.dtypes import Array, from_numpy
from grappler.schema.ops import registered_ops

ShapeRule: TypeAlias = Callable[..., Fact | list[Fact]]
_RuleT = TypeVar("_RuleT", bound=ShapeRule)
_KernelT = TypeVar("_KernelT", bound=Callable[..., Any])

_MAX_KERNEL_RANK = 7  # many kernels are compiled for no more
ELEMENT_BY_ELEMENT = 1024  # the slowness of a kernel that sorts, scatters, or calls Python for each element

SHAPE_RULES: dict[str, ShapeRule] = {}
EVALUATORS: dict[str, Callable[..., list[Array]]] = {}
# For the evaluators that may round floats otherwise than TensorFlow does: on which inputs they do not.
EXACT_IF: dict[str, Callable[..., bool]] = {}
# For the evaluators that are far slower than a product of float matrices: how many times.
SLOWNESS: dict[str, int] = {}


def _register(table: dict[str, Any], ops: str, entry: object) -> None:
    for op in ops.split():
        if op not in registered_ops():
            raise ValueError(f"TensorFlow has no op {op!r}")
        if op in table:
            raise ValueError(f"{op} is registered twice")
        table[op] = entry


def shape_rule(ops: str) -> Callable[[_RuleT], _RuleT]:
    """Registers a function as the rule of these ops, whose names are separated by white space."""

    def register(function: _RuleT) -> _RuleT:
        _register(SHAPE_RULES, ops, function)
        return function

    return register


def shaped_like_input(index: int, ops: str) -> None:
    """The first output of these ops has the shape of one input."""

    @shape_rule(ops)
    def like_input(attrs: Attrs, *inputs: Fact) -> Fact:
        return Fact(inputs[index].shape)


def always_shaped(shapes: list[Shape], ops: str) -> None:
    """The outputs of these ops have these shapes, whatever the inputs."""

    @shape_rule(ops)
    def fixed(attrs: Attrs, *inputs: Fact) -> list[Fact]:
        return [Fact(shape) for shape in shapes]


def evaluator(
    ops: str,
    dtypes: frozenset[int] = ANY,
    *,
    operand: int = 0,
    computes: bool = False,
    exact_if: Callable[..., bool] | None = None,
    slowness: int | None = None,
) -> Callable[[_KernelT], _KernelT]:
    """Registers a kernel for these ops, whose names are separated by white space.

    `dtypes` are those that the input at index `operand` may have. A kernel that `computes` with floats, and does
    not just move them, declines subnormal inputs and outputs: TensorFlow flushes those to zero on most CPUs.

    A kernel promises TensorFlow's bits, unless it gives `exact_if`: a test of the input arrays, or `never`. Where the
    test fails it declines results near overflow, of which the last bit could make an infinity.

    `slowness` is what each operation of a product, or each input element of another op, counts in the budget of work.
    """

    def register(kernel: _KernelT) -> _KernelT:
        def checked(attrs: Attrs, *inputs: Array) -> list[Array]:
            x = inputs[operand]
            require(from_numpy(x.dtype) in dtypes and x.ndim <= _MAX_KERNEL_RANK)
            result = kernel(attrs, *inputs)
            outputs = list(map(_as_array, result)) if isinstance(result, list) else [_as_array(result)]
            if computes:
                require(not any(map(has_subnormals, (*inputs, *outputs))))
            if exact_if is not None and not is_integral(x):
                require(all(map(is_far_from_overflow, outputs)) or exact_if(*inputs))
            return outputs

        def is_exact(*inputs: Array) -> bool:
            x = inputs[operand]
            return exact_if is None or is_integral(x) or from_numpy(x.dtype) not in dtypes or exact_if(*inputs)

        _register(EVALUATORS, ops, checked)
        if exact_if is not None:
            _register(EXACT_IF, ops, is_exact)
        if slowness is not None:
            _register(SLOWNESS, ops, slowness)
        return kernel

    return register


def never(*inputs: Array) -> bool:
    """For functions that TensorFlow approximates, in ways that depend on the CPU and on an element's position."""
    return False


def _as_array(value: Any) -> Array:
    return np.array(value, dtype=object) if isinstance(value, bytes) else np.asarray(value)
