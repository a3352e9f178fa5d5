"""Arithmetic, in the few forms that OpenCV has layers for."""

import math
import operator
from collections.abc import Callable
from typing import Any

import numpy as np

from grappler.rewrite.conditions import computed
from grappler.rewrite.expressions import Expression
from grappler.rewrite.language import Decline, RuleSet, constants, dtype, op, rank, tensors
from grappler.rewrite.rule_set import Answer
from grappler.rewrite.runner import RulePass
from grappler.rewrite.values import PlainShape
from grappler.schema.dtypes import FLOAT, Array

MAX_EXPONENT = 4

RULES = RuleSet("opencv_elementwise")
PASS = RulePass(RULES)

x, y = tensors("x y")
(c,) = constants("c")
is_float = dtype(x, FLOAT) & computed(x)

RULES.add("spell_out_negation", -x, x * -1, where=is_float, exact=False)
RULES.add("spell_out_reciprocal_root", op.Rsqrt(x), op.Reciprocal(op.Sqrt(x)), where=is_float, exact=False)
RULES.add("spell_out_squared_difference", op.SquaredDifference(x, y), op.Square(x - y), where=dtype(x, FLOAT))
RULES.add("spell_out_log_softmax", op.LogSoftmax(x), op.Log(op.Softmax(x)), where=is_float, exact=False)
RULES.add("put_constant_last", c - x, x * -1 + c, where=is_float, exact=False)  # it would compute x - c
RULES.add("put_constant_last", c / x, op.Reciprocal(x) * c, where=is_float, exact=False)
RULES.add("clip_instead", op.Maximum(x, c), op.ClipByValue(x, c, math.inf), where=is_float & rank(c, 0), exact=False)
RULES.add("clip_instead", op.Minimum(x, c), op.ClipByValue(x, -math.inf, c), where=is_float & rank(c, 0), exact=False)


@RULES.rule(op.Maximum(x * c, x), where=is_float & rank(c, 0), exact=False)
def name_leaky_relu(c: Array) -> Answer:
    return op.LeakyRelu(x, alpha=float(c)) if 0 < c <= 1 else None


@RULES.rule(x**c, where=is_float & rank(c, 0), exact=False)
def spell_out_power(c: Array) -> Answer:
    size = abs(float(c))
    if size not in (0.5, *range(1, MAX_EXPONENT + 1)):
        return Decline("its exponent is neither a half nor a small whole number")
    powers = {0.5: op.Sqrt(x), 1: x, 2: op.Square(x), 3: op.Square(x) * x, 4: op.Square(op.Square(x))}
    return powers[size] if c > 0 else op.Reciprocal(powers[size])


@RULES.rule(x - c, where=is_float & rank(c, 1), exact=False)
def add_instead(c: Array) -> Answer:
    return x + -c if c.size > 1 else None


def _spread(tensor: Expression, shape: PlainShape, result: PlainShape) -> Expression:
    """Over the last axis, as the product with a row of ones."""
    if not (shape and result and len(shape) == len(result) and shape[-1] == 1 and (result[-1] or 0) > 1):
        return tensor
    ones = np.ones([*[1] * (len(shape) - 1), result[-1] or 0], np.float32)
    return (
        op.MatMul(tensor, ones) if len(shape) == 2 else op.Conv2D(tensor, ones, strides=(1, 1, 1, 1), padding="VALID")
    )


def _rules_for(combine: Callable[[Any, Any], Expression]) -> None:
    @RULES.rule(combine(x, c), name="flatten_constant", where=is_float, exact=False)
    def _flatten(c: Array, x_shape: PlainShape) -> Answer:
        """To a vector or a scalar, which the other rules look for."""
        if not (x_shape and 0 < c.ndim <= len(x_shape) and c.size == c.shape[-1]) or c.shape == (c.size,) != (1,):
            return None
        return combine(x, c.reshape(-1 if c.size > 1 else ()))

    @RULES.rule(combine(x, y), name="spread_over_channels", where=is_float & rank(x, 2, 4), exact=False, priority=-1)
    def _spread_either(x_shape: PlainShape, y_shape: PlainShape, result_shape: PlainShape) -> Answer:
        left, right = _spread(x, x_shape, result_shape), _spread(y, y_shape, result_shape)
        return None if left is x and right is y else combine(left, right)


for _combine in (operator.add, operator.sub, operator.mul, operator.truediv):
    _rules_for(_combine)
