"""Chains of type conversions."""

from grappler.passes.arithmetic.operands import inner
from grappler.passes.arithmetic.table import RULES
from grappler.rewrite.rules import Decline, Forward, Outcome, Replace, RuleEdit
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


@RULES.rule("Cast", after=["Cast"])
def skip_lossless_cast(edit: RuleEdit, node: int) -> Outcome:
    """Cast(Cast(x, wider), T) => Cast(x, T)."""
    if (first := inner(edit, node, 0, {"Cast"})) is None:
        return None
    source, middle, target = edit.attrs(first)["SrcT"], edit.attrs(first)["DstT"], edit.attrs(node)["DstT"]
    wider = _WIDER.get(source, set())
    if middle not in wider or edit.attrs(first)["Truncate"] or edit.attrs(node)["Truncate"]:
        return Decline("the first cast may lose something")
    if target == source:
        return Forward(edit.input(first, 0), [first])
    if target not in wider and not (middle in INTEGERS and target in {*INTEGERS, BOOL, FLOAT}):
        return Decline("a float overflows or rounds in its own way")  # 300 wraps to an int8, and 300.0 need not
    return Replace(edit.catalog.kind("Cast", SrcT=source, DstT=target), edit.inputs(first), [first])
