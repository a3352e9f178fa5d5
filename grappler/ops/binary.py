"""Ops that compute each element from the matching elements of several tensors."""

from collections.abc import Callable
from functools import partial
from typing import Any

import numpy as np

from grappler.ops.accumulation import ACCUMULATED, require_safe_sum, sums_exactly
from grappler.ops.dims import broadcast, merge, merge_all, same_shape
from grappler.ops.elements import fitted, holding, is_trackable, spread
from grappler.ops.facts import UNKNOWN, Attrs, Dim, Fact, Shape
from grappler.ops.operands import (
    ANY,
    INDICES,
    MAX_BROADCAST_RANK,
    NUMBERS,
    REALS,
    SIGNED,
    WIDE_FLOATS,
    has_subnormals,
    is_integral,
    require,
    require_alike,
    require_broadcastable,
)
from grappler.ops.operators import ARITHMETIC, PREDICATES, Operator
from grappler.ops.table import evaluator, never, shape_rule, shaped_like_input
from grappler.schema.dtypes import BOOL, COMPLEXES, FLOATS, INTEGERS, STRING, UINT8, Array, from_numpy

# These kernels compare only the sizes of their inputs, not the shapes.
shaped_like_input(0, "InvGrad ReciprocalGrad RsqrtGrad SigmoidGrad SqrtGrad TanhGrad")


@shape_rule("""
    AccumulateNV2 AddN ApproximateEqual EluGrad LeakyReluGrad Relu6Grad ReluGrad SeluGrad SoftplusGrad SoftsignGrad
""")
def equally_shaped(attrs: Attrs, *inputs: Fact) -> Fact:
    return Fact(merge_all([x.shape for x in inputs]))


def _add_up_exactly(*terms: Array) -> bool:
    return len(terms) <= 2 or sums_exactly(np.concatenate([term.ravel() for term in terms]))


@evaluator("AddN", REALS, computes=True, exact_if=_add_up_exactly)
def compute_add_n(attrs: Attrs, first: Array, *others: Array) -> Array:
    require_alike(first, *others)
    if len(others) > 1:  # the kernel starts from whichever input it can overwrite
        require(from_numpy(first.dtype) in ACCUMULATED)
        require_safe_sum(np.stack([first, *others]), 0)
    return sum(others, first)


@shape_rule("""
    Atan2 BitwiseAnd BitwiseOr BitwiseXor Complex Div DivNoNan Igamma Igammac LeftShift Mod MulNoNan NextAfter
    Polygamma Pow RealDiv RightShift SquaredDifference TruncateDiv TruncateMod Xdivy Xlog1py Xlogy Zeta
""")
def broadcasting(attrs: Attrs, x: Fact, y: Fact) -> Fact:
    return Fact(broadcast(x.shape, y.shape))


def _combined(operator: Callable[..., Dim], shape: Shape, *inputs: Fact) -> Fact:
    if shape is None or not is_trackable(shape):
        return Fact(shape)
    return holding(shape, map(operator, *[spread(x, shape) for x in inputs]))


def arithmetic(operator: Operator, attrs: Attrs, x: Fact, y: Fact) -> Fact:
    shape = broadcast(x.shape, y.shape)
    if x.elements is None and y.elements is None:
        return Fact(shape)
    dtype = attrs["T"]
    return _combined(lambda a, b: fitted(operator(a, b), dtype), shape, x, y)


def predicate(operator: Operator, attrs: Attrs, x: Fact, y: Fact) -> Fact:
    # A lenient Equal answers with a scalar when the shapes turn out not to broadcast.
    if not attrs.get("incompatible_shape_error", True) and not _surely_broadcast(x.shape, y.shape):
        return UNKNOWN
    shape = broadcast(x.shape, y.shape)
    if x.elements is None and y.elements is None:
        return Fact(shape)
    return _combined(operator, shape, x, y)


def _surely_broadcast(a: Shape, b: Shape) -> bool:
    if a is None or b is None:
        return False
    return all(p == 1 or q == 1 or same_shape((p,), (q,)) for p, q in zip(a[::-1], b[::-1], strict=False))


for _op, _operator in ARITHMETIC.items():
    shape_rule(_op)(partial(arithmetic, _operator))
for _op, _operator in PREDICATES.items():
    shape_rule(_op)(partial(predicate, _operator))


def _binary(
    ops: str,
    dtypes: frozenset[int],
    function: Callable[[Array, Array], Any],
    exact_if: Callable[..., bool] | None = None,
) -> None:
    @evaluator(ops, dtypes, computes=True, exact_if=exact_if)
    def broadcasting(attrs: Attrs, x: Array, y: Array) -> Any:
        require_broadcastable(x, y)
        return function(x, y)


def _require_divisible(x: Array, y: Array) -> None:
    """Integer division by zero raises, and the least integer over -1 can stop the process."""
    require(y.all())
    if x.dtype.kind == "i" and (y == -1).any():
        require(not (x == np.iinfo(x.dtype).min).any())


def _truncated_mod(x: Array, y: Array) -> Array:
    if is_integral(x):
        _require_divisible(x, y)
    return np.fmod(x, y)


def _divide(x: Array, y: Array) -> Array:
    """Integers round toward zero."""
    return (x - _truncated_mod(x, y)) // y if is_integral(x) else x / y


def _floor_divide(x: Array, y: Array) -> Array:
    if not is_integral(x):
        quotient = x / y  # numpy's // would give 9 for 1 // 0.1
        require(not has_subnormals(quotient))
        return np.floor(quotient)
    _require_divisible(x, y)
    return x // y


def _floor_mod(x: Array, y: Array) -> Array:
    remainder = _truncated_mod(x, y)
    require(not has_subnormals(remainder))
    return np.where((remainder != 0) & ((y < 0) != (remainder < 0)), remainder + y, remainder)


def _extremum(function: np.ufunc) -> Callable[[Array, Array], Array]:
    def choose(x: Array, y: Array) -> Array:
        """NaN wins. Between 0 and -0, vector and scalar instructions disagree."""
        require(is_integral(x) or not ((x == y) & (np.signbit(x) != np.signbit(y))).any())
        return function(x, y)

    return choose


def _shift(function: np.ufunc) -> Callable[[Array, Array], Array]:
    def shift(x: Array, y: Array) -> Array:
        require(((y >= 0) & (y < 8 * x.itemsize)).all())
        return function(x, y)

    return shift


def _unless_zero(function: np.ufunc) -> Callable[[Array, Array], Array]:
    return lambda x, y: np.where(y == 0, x.dtype.type(0), function(x, y))


def _complex(real: Array, imaginary: Array) -> Array:
    result = np.empty(np.broadcast_shapes(real.shape, imaginary.shape), np.result_type(real, np.complex64))
    result.real, result.imag = real, imaginary
    return result


_BOOLS = frozenset({BOOL})

_binary("Add", SIGNED | FLOATS | COMPLEXES | {UINT8, STRING}, np.add)
_binary("AddV2", NUMBERS, np.add)
_binary("Sub", NUMBERS, np.subtract)
_binary("Mul", REALS, np.multiply)
_binary("MulNoNan", FLOATS, _unless_zero(np.multiply))
_binary("Div", REALS, _divide)
_binary("RealDiv", FLOATS, np.divide)
_binary("DivNoNan", FLOATS, _unless_zero(np.divide))
_binary("TruncateDiv", INTEGERS, _divide)
_binary("FloorDiv", REALS, _floor_divide)
_binary("FloorMod", REALS, _floor_mod)
_binary("Mod TruncateMod", INDICES | WIDE_FLOATS, _truncated_mod)
_binary("Pow", SIGNED | FLOATS, np.power, exact_if=never)
_binary("SquaredDifference", INDICES | FLOATS, lambda x, y: np.square(x - y))
_binary("Maximum", REALS, _extremum(np.maximum))
_binary("Minimum", REALS, _extremum(np.minimum))
_binary("Atan2", FLOATS, np.arctan2, exact_if=never)
_binary("Complex", WIDE_FLOATS, _complex)
_binary("BitwiseAnd", INTEGERS, np.bitwise_and)
_binary("BitwiseOr", INTEGERS, np.bitwise_or)
_binary("BitwiseXor", INTEGERS, np.bitwise_xor)
_binary("LeftShift", INTEGERS, _shift(np.left_shift))
_binary("RightShift", INTEGERS, _shift(np.right_shift))
_binary("Equal", ANY, np.equal)
_binary("NotEqual", ANY, np.not_equal)
_binary("Less", REALS, np.less)
_binary("LessEqual", REALS, np.less_equal)
_binary("Greater", REALS, np.greater)
_binary("GreaterEqual", REALS, np.greater_equal)
_binary("LogicalAnd", _BOOLS, np.logical_and)
_binary("LogicalOr", _BOOLS, np.logical_or)


def _choose(condition: Dim, then: Dim, otherwise: Dim) -> Dim:
    if condition is None:
        return then if then == otherwise else None
    return then if condition else otherwise


@shape_rule("Select")
def select(attrs: Attrs, condition: Fact, then: Fact, otherwise: Fact) -> Fact:
    shape = merge(then.shape, otherwise.shape)
    if condition.shape is not None and len(condition.shape) > 1:
        shape = merge(shape, condition.shape)
    if shape is None or (then.elements is None and otherwise.elements is None):
        return Fact(shape)
    if condition.shape is not None and len(condition.shape) == 1:  # it picks rows
        condition = Fact(condition.shape + (1,) * (len(shape) - 1), condition.elements)
    return _combined(_choose, shape, condition, then, otherwise)


@evaluator("Select", operand=1)
def compute_select(attrs: Attrs, condition: Array, then: Array, otherwise: Array) -> Array:
    require_alike(then, otherwise)
    require(condition.shape in ((), then.shape[:1], then.shape))
    return np.where(condition.reshape(condition.shape + (1,) * (then.ndim - condition.ndim)), then, otherwise)


@shape_rule("SelectV2")
def select_v2(attrs: Attrs, condition: Fact, then: Fact, otherwise: Fact) -> Fact:
    shape = broadcast(broadcast(then.shape, otherwise.shape), condition.shape)
    if then.elements is None and otherwise.elements is None:
        return Fact(shape)
    return _combined(_choose, shape, condition, then, otherwise)


@evaluator("SelectV2", operand=1)
def compute_select_v2(attrs: Attrs, condition: Array, then: Array, otherwise: Array) -> Array:
    require_broadcastable(then, otherwise)
    result = np.where(condition, then, otherwise)
    require(result.ndim <= MAX_BROADCAST_RANK)
    return result
