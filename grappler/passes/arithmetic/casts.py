"""Chains of type conversions."""

from grappler.passes.arithmetic.table import RULES, x
from grappler.rewrite.language import Decline, op, shared, tensors
from grappler.rewrite.rule_set import Answer
from grappler.schema.dtypes import (
    BFLOAT16,
    BOOL,
    DOUBLE,
    FLOAT,
    HALF,
    INT8,
    INT16,
    INT32,
    INT64,
    INTEGERS,
    UINT8,
    UINT16,
)

# The types that hold every value of a type.
_WIDER = {
    BOOL: {UINT8, INT8, UINT16, INT16, INT32, INT64, HALF, FLOAT, DOUBLE},
    UINT8: {UINT16, INT16, INT32, INT64, HALF, FLOAT, DOUBLE},
    INT8: {INT16, INT32, INT64, HALF, FLOAT, DOUBLE},
    UINT16: {INT32, INT64, FLOAT, DOUBLE},
    INT16: {INT32, INT64, FLOAT, DOUBLE},
    INT32: {INT64, DOUBLE},
    HALF: {FLOAT, DOUBLE},
    BFLOAT16: {FLOAT},
    FLOAT: {DOUBLE},
}

middle, target = tensors("middle target")


@RULES.rule(op.Cast(shared(op.Cast(x, DstT=middle, Truncate=False)), DstT=target, Truncate=False))
def skip_lossless_cast(x_dtype: int, middle: int, target: int) -> Answer:
    wider = _WIDER.get(x_dtype, set())
    if middle not in wider:
        return Decline("the first cast may lose something")
    if target == x_dtype:
        return x
    if target not in wider and not (middle in INTEGERS and target in {*INTEGERS, BOOL, FLOAT}):
        return Decline("a float overflows or rounds in its own way")  # 300 wraps to an int8, and 300.0 need not
    return op.Cast(x)
