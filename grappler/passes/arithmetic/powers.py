"""Squares, roots, reciprocals, exponentials and logarithms that have an op of their own."""

import numpy as np

from grappler.passes.arithmetic.table import COMMON_FLOATS, COMMON_TYPES, RULES, USES_A_LITERAL, a, x, y
from grappler.rewrite.conditions import unshared
from grappler.rewrite.language import Decline, dtype, op
from grappler.rewrite.rule_set import Answer
from grappler.schema.dtypes import Array

is_common, is_float = dtype(x, COMMON_TYPES), dtype(x, COMMON_FLOATS)

RULES.add("square_instead_of_multiplying", x * x, op.Square(x), where=is_common)
# For complex numbers it is another function.
RULES.add("fuse_squared_difference", op.Square(x - y), op.SquaredDifference(x, y), where=is_common)

RULES.add("name_power", op.Pow(x, 1), x, exact=False)
RULES.add("name_power", op.Pow(x, 2), op.Square(x), where=is_common, exact=False)
for exponent, power in ((0.5, op.Sqrt), (-0.5, op.Rsqrt), (-1, op.Reciprocal)):
    RULES.add("name_power", op.Pow(x, exponent), power(x), where=is_float, exact=False)

RULES.add("name_reciprocal", 1 / x, op.Reciprocal(x), where=is_float, exact=False, priority=USES_A_LITERAL)
RULES.add("fuse_reciprocal_root", op.Reciprocal(op.Sqrt(x)), op.Rsqrt(x), where=is_float, exact=False)
RULES.add("multiply_by_reciprocal_root", x / op.Sqrt(y), x * op.Rsqrt(y), where=is_float, exact=False)
RULES.add("fuse_log1p", op.Log(x + 1), op.Log1p(x), where=is_float, exact=False)
RULES.add("fuse_expm1", op.Exp(x) - 1, op.Expm1(x), where=is_float, exact=False)
RULES.add("fuse_log_softmax", op.Log(op.Softmax(x)), op.LogSoftmax(x), where=is_float, exact=False)


@RULES.rule(x / a, where=is_float & unshared(a), exact=False)
def multiply_by_reciprocal(a: Array) -> Answer:
    tiny = np.finfo(a.dtype).tiny
    if not ((tiny <= abs(a)) & (abs(a) <= 1 / tiny)).all():
        return Decline("the reciprocal is out of range")
    return x * (1 / a)
