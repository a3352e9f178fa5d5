"""Comparisons, choices and boolean ops."""

from grappler.passes.arithmetic.operands import COMMON_TYPES, inner, private_inner, type_of
from grappler.passes.arithmetic.table import RULES
from grappler.rewrite.rules import Decline, Forward, Outcome, Replace, RuleEdit
from grappler.schema import dtypes

_EQUALITIES = {"Equal": "NotEqual", "NotEqual": "Equal"}
_ORDERINGS = {"Less": "GreaterEqual", "LessEqual": "Greater", "Greater": "LessEqual", "GreaterEqual": "Less"}
_OPPOSITES = _EQUALITIES | _ORDERINGS
_COMPARABLE_TYPES = COMMON_TYPES | {dtypes.BOOL, dtypes.STRING}


def _opposite(edit: RuleEdit, comparison: int) -> Outcome:
    op, dtype = _OPPOSITES[edit.op(comparison)], type_of(edit, comparison)
    if dtype not in _COMPARABLE_TYPES:
        return Decline(f"{op} may have no kernel for {dtypes.name_of(dtype)}")
    return Replace(edit.catalog.modified(edit.kind(comparison), op), edit.inputs(comparison), [comparison])


@RULES.rule("LogicalNot", after=_OPPOSITES)
def invert_comparison(edit: RuleEdit, node: int) -> Outcome:
    """!(x == y) => x != y, and for integers !(x < y) => x >= y."""
    if (comparison := private_inner(edit, node, 0, _OPPOSITES)) is None:
        return None
    if edit.op(comparison) in _ORDERINGS and type_of(edit, comparison) not in dtypes.INTEGERS:
        return Decline("a NaN fails both a comparison and its opposite (see --aggressive)")
    return _opposite(edit, comparison)


@RULES.rule("LogicalNot", after=_ORDERINGS, exact=False)
def invert_float_comparison(edit: RuleEdit, node: int) -> Outcome:
    """!(x < y) => x >= y."""
    comparison = private_inner(edit, node, 0, _ORDERINGS)
    return None if comparison is None else _opposite(edit, comparison)


@RULES.rule("Select", "SelectV2", after=["LogicalNot"])
def swap_choices(edit: RuleEdit, node: int) -> Outcome:
    """Select(!p, x, y) => Select(p, y, x)."""
    if (negation := inner(edit, node, 0, {"LogicalNot"})) is None:
        return None
    _, if_true, if_false = edit.inputs(node)
    return Replace(edit.kind(node), [edit.input(negation, 0), if_false, if_true], [negation])


@RULES.rule("Maximum", "Minimum", "LogicalAnd", "LogicalOr")
def drop_choice_between_equals(edit: RuleEdit, node: int) -> Outcome:
    """Maximum(x, x) => x. The whole gradient went to one of the two, so it stays the same."""
    left, right = edit.inputs(node)
    return Forward(left) if left == right else None
