"""Chains of elementwise functions of one tensor."""

from grappler.passes.arithmetic.table import RULES
from grappler.passes.base.rules import Forward, Outcome, RuleEdit

_INVOLUTIONS = ("Neg", "LogicalNot", "Invert", "Conj")


@RULES.rule(*_INVOLUTIONS, after=_INVOLUTIONS)
def cancel_involution(edit: RuleEdit, node: int) -> Outcome:
    """f(f(x)) => x."""
    inner = edit.producer(edit.input(node, 0), {edit.op(node)})
    return None if inner is None else Forward(edit.input(inner, 0), [inner])
