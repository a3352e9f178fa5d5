"""Elementwise functions that undo or repeat each other."""

from grappler.passes.arithmetic.operands import ADDS, become, inner, type_of
from grappler.passes.arithmetic.table import RULES
from grappler.rewrite.rules import Forward, Outcome, Replace, RuleEdit
from grappler.schema import dtypes

_INVOLUTIONS = ("Neg", "LogicalNot", "Invert", "Conj")  # not Reciprocal, which rounds
_ROUNDINGS = ("Floor", "Ceil", "Round", "Rint")
# Each op leaves the results of these as they are.
_IDLE_AFTER = {
    **dict.fromkeys(_ROUNDINGS, _ROUNDINGS),
    **{op: (op,) for op in ("Abs", "Sign", "Relu6", "ZerosLike", "OnesLike", "Snapshot")},
    "Relu": ("Relu", "Relu6"),
}


@RULES.rule(*_INVOLUTIONS, after=_INVOLUTIONS)
def cancel_involution(edit: RuleEdit, node: int) -> Outcome:
    """f(f(x)) => x."""
    first = inner(edit, node, 0, {edit.op(node)})
    return None if first is None else Forward(edit.input(first, 0), [first])


@RULES.rule(*_IDLE_AFTER, after=_IDLE_AFTER)
def drop_repetition(edit: RuleEdit, node: int) -> Outcome:
    """f(f(x)) => f(x). The Sign of a complex number rounds anew."""
    first = inner(edit, node, 0, _IDLE_AFTER[edit.op(node)])
    return None if first is None or type_of(edit, node) in dtypes.COMPLEXES else Forward((first, 0))


@RULES.rule("Relu6", after=["Relu"])
def drop_relu_before_relu6(edit: RuleEdit, node: int) -> Outcome:
    """Relu6(Relu(x)) => Relu6(x)."""
    relu = inner(edit, node, 0, {"Relu"})
    return None if relu is None else Replace(edit.kind(node), edit.inputs(relu), [relu])


@RULES.rule(*ADDS, after=["Neg"])
def subtract_instead_of_adding_negation(edit: RuleEdit, node: int) -> Outcome:
    """x + -y, -y + x => x - y."""
    for slot in (1, 0):
        if (negation := inner(edit, node, slot, {"Neg"})) is not None:
            return become(edit, node, "Sub", [edit.input(node, 1 - slot), edit.input(negation, 0)], [negation])
    return None


@RULES.rule("Sub", after=["Neg"])
def add_instead_of_subtracting_negation(edit: RuleEdit, node: int) -> Outcome:
    """x - -y => x + y."""
    if (negation := inner(edit, node, 1, {"Neg"})) is None:
        return None
    return become(edit, node, "Add", [edit.input(node, 0), edit.input(negation, 0)], [negation])
