"""Ops that some runtimes lack, each spelled with more common ones. A target takes those that its converter needs."""

from collections.abc import Callable, Iterable
from typing import TypeAlias

from grappler.rewrite.expressions import Expression, Op
from grappler.rewrite.language import RuleSet, op
from grappler.rewrite.rule_set import Answer
from grappler.rewrite.runner import RulePass
from grappler.rewrite.views import Node

Spelling: TypeAlias = Callable[[Node], Answer]


class Spellings(dict[str, Spelling]):
    """By op."""

    def of(self, ops: str) -> Callable[[Spelling], Spelling]:
        def register(spelling: Spelling) -> Spelling:
            self.update(dict.fromkeys(ops.split(), spelling))
            return spelling

        return register


def size_of(tensor: Expression, axis: int) -> Expression:
    """As an int32 scalar."""
    return op.GatherV2(op.Shape(tensor, out_type="int32"), axis, 0)


def spell_out(pass_name: str, families: Iterable[Spellings], is_wanted: Callable[[str], bool]) -> RulePass:
    rules = RuleSet(pass_name)
    for family in families:
        for name, spelling in family.items():
            if is_wanted(name):
                rules.visit(Op((name,)), exact=False, name=f"spell_out_{name}")(spelling)
    return RulePass(rules)
