"""Elementwise functions of one tensor. numpy, like TensorFlow, computes half and bfloat16 in float32 and rounds."""

import math
from collections.abc import Callable
from functools import partial
from typing import Any

import numpy as np

from grappler.ops.dims import minus
from grappler.ops.elements import fitted, holding
from grappler.ops.facts import Attrs, Fact
from grappler.ops.operands import INDICES, REALS, SIGNED, WIDE_FLOATS, is_integral, is_negative_zero, require
from grappler.ops.operators import logical_not
from grappler.ops.table import ELEMENT_BY_ELEMENT, evaluator, never, shape_rule, shaped_like_input
from grappler.schema.dtypes import BOOL, COMPLEXES, FLOATS, INTEGERS, Array

shaped_like_input(
    0,
    """
    Abs Acos Acosh Angle Asin Asinh Atan Atanh BesselI0e BesselI1e Bucketize Ceil ClipByValue ComplexAbs Conj Cos
    Cosh Digamma Elu Erf Erfc Erfinv Exp Expm1 FakeQuantWithMinMaxArgs FakeQuantWithMinMaxVars
    FakeQuantWithMinMaxVarsPerChannel Floor Imag Inv Invert IsFinite IsInf IsNan LeakyRelu Lgamma Log Log1p Ndtri
    PopulationCount QuantizeAndDequantizeV2 QuantizeAndDequantizeV3 QuantizeAndDequantizeV4 Real Reciprocal Relu
    Relu6 Rint Round Rsqrt Selu Sigmoid Sign Sin Sinh Softplus Softsign Sqrt Square Tan Tanh
    """,
)


def _unary(ops: str, dtypes: frozenset[int], function: Callable[[Array], Any]) -> None:
    evaluator(ops, dtypes, computes=True)(lambda attrs, x: function(x))


def _approximated(ops: str, dtypes: frozenset[int], function: Callable[[Array], Any]) -> None:
    evaluator(ops, dtypes, computes=True, exact_if=never)(lambda attrs, x: function(x))


def _sigmoid(x: Array) -> Array:
    exponential = np.exp(x.astype(np.float64))
    return np.where(x > 40, 1, exponential / (1 + exponential)).astype(x.dtype)


def _sign(x: Array) -> Array:
    require(is_integral(x) or not is_negative_zero(x).any())
    return np.sign(x)


def _exponential_unit(scale: float, alpha: float, x: Array) -> Array:
    """The kernel subtracts the 1 too. Of a tensor that is all tiny, that leaves little but the last bits of its Exp."""
    require(not is_negative_zero(x).any() and ((np.abs(x) >= 1 / 16).any() or not (x < 0).any()))
    return np.where(x < 0, x.dtype.type(scale * alpha) * (np.exp(x) - x.dtype.type(1)), x.dtype.type(scale) * x)


def _softplus(x: Array) -> Array:
    """The kernel's shortcuts for both tails are off by more than a last bit, so they are taken here too."""
    threshold, exponential = np.log(np.finfo(x.dtype).eps) + 2, np.exp(x)
    return np.where(x > -threshold, x, np.where(x < threshold, exponential, np.log1p(exponential)))


def _error_function(function: Callable[[float], float], attrs: Attrs, x: Array) -> Array:
    require(not np.isinf(x * x).any())  # the kernel for doubles makes a NaN of that
    return np.fromiter(map(function, x.flat), x.dtype, x.size).reshape(x.shape)


def _relu(x: Array) -> Array:
    require(is_integral(x) or not is_negative_zero(x).any())
    return np.maximum(x, x.dtype.type(0))


_unary("Abs", SIGNED | FLOATS, np.abs)
_unary("Neg", SIGNED | FLOATS | COMPLEXES, np.negative)
_unary("Sign", SIGNED | FLOATS, _sign)
_unary("Square", REALS, np.square)
_unary("Sqrt", FLOATS, np.sqrt)
_unary("Floor", FLOATS, np.floor)
_unary("Ceil", FLOATS, np.ceil)
_unary("Rint", WIDE_FLOATS, np.rint)
_unary("Relu", REALS, _relu)
_unary("Relu6", REALS, lambda x: np.minimum(_relu(x), x.dtype.type(6)))
_unary("IsFinite", FLOATS, np.isfinite)
_unary("IsInf", FLOATS, np.isinf)
_unary("IsNan", FLOATS, np.isnan)
_unary("Invert", INTEGERS, np.invert)
_unary("LogicalNot", frozenset({BOOL}), np.logical_not)
_unary("Conj", COMPLEXES, np.conjugate)
_unary("Real", COMPLEXES, np.real)
_unary("Imag", COMPLEXES, np.imag)

_approximated("Rsqrt", FLOATS, lambda x: np.reciprocal(np.sqrt(x)))
_approximated("Inv Reciprocal", FLOATS, np.reciprocal)  # unlike a division, it refines an estimate
_approximated("Exp", FLOATS, np.exp)
_approximated("Expm1", FLOATS, np.expm1)
_approximated("Log", FLOATS, np.log)
_approximated("Log1p", FLOATS, np.log1p)
_approximated("Sin", FLOATS, np.sin)
_approximated("Cos", FLOATS, np.cos)
_approximated("Tan", FLOATS, np.tan)
_approximated("Asin", FLOATS, np.arcsin)
_approximated("Acos", FLOATS, np.arccos)
_approximated("Atan", FLOATS, np.arctan)
_approximated("Sinh", FLOATS, np.sinh)
_approximated("Cosh", FLOATS, np.cosh)
_approximated("Tanh", FLOATS, np.tanh)
_approximated("Asinh", FLOATS, np.arcsinh)
_approximated("Acosh", FLOATS, np.arccosh)
_approximated("Atanh", FLOATS, np.arctanh)
_approximated("Sigmoid", WIDE_FLOATS, _sigmoid)
_approximated("Elu", WIDE_FLOATS, partial(_exponential_unit, 1, 1))
_approximated("Selu", WIDE_FLOATS, partial(_exponential_unit, 1.0507009873554805, 1.6732632423543772))
_approximated("Softplus", WIDE_FLOATS, _softplus)
_approximated("Softsign", WIDE_FLOATS, lambda x: x / (np.abs(x) + x.dtype.type(1)))

for _op, _function in (("Erf", math.erf), ("Erfc", math.erfc)):
    _kernel = partial(_error_function, _function)
    evaluator(_op, WIDE_FLOATS, computes=True, exact_if=never, slowness=ELEMENT_BY_ELEMENT)(_kernel)


@evaluator("Round", FLOATS | INDICES, computes=True, exact_if=lambda x: not is_negative_zero(np.rint(x)).any())
def compute_round(attrs: Attrs, x: Array) -> Array:
    """Half to even. Whether a negative number rounds to -0 or to 0 depends on its place in the tensor."""
    return x if is_integral(x) else np.rint(x)


@evaluator("LeakyRelu", FLOATS, computes=True)
def compute_leaky_relu(attrs: Attrs, x: Array) -> Array:
    return np.where(x > 0, x, x * x.dtype.type(attrs["alpha"]))


@shape_rule("Neg")
def negate(attrs: Attrs, x: Fact) -> Fact:
    if x.elements is None:
        return Fact(x.shape)
    return holding(x.shape, [fitted(minus(0, value), attrs["T"]) for value in x.elements])


@shape_rule("LogicalNot")
def invert(attrs: Attrs, x: Fact) -> Fact:
    return Fact(x.shape) if x.elements is None else holding(x.shape, map(logical_not, x.elements))
