"""Elementwise functions of several tensors."""

from collections.abc import Callable
from typing import Any

import numpy as np

from grappler.ops.evaluators.operands import (
    MAX_BROADCAST_RANK,
    channel_axis,
    is_integral,
    require_alike,
    require_broadcastable,
    require_same_dtype,
)
from grappler.ops.evaluators.table import (
    ANY,
    INDICES,
    NUMBERS,
    REALS,
    SIGNED,
    WIDE_FLOATS,
    evaluator,
    has_subnormals,
    require,
)
from grappler.ops.facts import Attrs
from grappler.schema.dtypes import BOOL, COMPLEXES, FLOATS, INTEGERS, STRING, UINT8, Array


def _binary(ops: str, dtypes: frozenset[int], function: Callable[[Array, Array], Any]) -> None:
    @evaluator(ops, dtypes, computes=True)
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
_binary("Pow", SIGNED | FLOATS, np.power)
_binary("SquaredDifference", INDICES | FLOATS, lambda x, y: np.square(x - y))
_binary("Maximum", REALS, _extremum(np.maximum))
_binary("Minimum", REALS, _extremum(np.minimum))
_binary("Atan2", FLOATS, np.arctan2)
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


@evaluator("BiasAdd", NUMBERS, computes=True)
def bias_add(attrs: Attrs, x: Array, bias: Array) -> Array:
    require_same_dtype(x, bias)
    axis = channel_axis(attrs, x)
    require(bias.shape == (x.shape[axis],))
    return x + bias.reshape(bias.shape + (1,) * (x.ndim - 1 - axis))


@evaluator("Select", operand=1)
def select(attrs: Attrs, condition: Array, then: Array, otherwise: Array) -> Array:
    require_alike(then, otherwise)
    require(condition.shape in ((), then.shape[:1], then.shape))
    return np.where(condition.reshape(condition.shape + (1,) * (then.ndim - condition.ndim)), then, otherwise)


@evaluator("SelectV2", operand=1)
def select_v2(attrs: Attrs, condition: Array, then: Array, otherwise: Array) -> Array:
    require_broadcastable(then, otherwise)
    result = np.where(condition, then, otherwise)
    require(result.ndim <= MAX_BROADCAST_RANK)
    return result
