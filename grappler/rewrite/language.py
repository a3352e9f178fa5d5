"""The names that rules are written with. `grappler.rules` offers the same to users."""

from grappler.rewrite.conditions import dtype, rank, same_shape
from grappler.rewrite.expressions import RESULT, about, any_of, constants, op, shared, tensors
from grappler.rewrite.rule_set import Decline, RuleSet

__all__ = [
    "RESULT",
    "Decline",
    "RuleSet",
    "about",
    "any_of",
    "constants",
    "dtype",
    "op",
    "rank",
    "same_shape",
    "shared",
    "tensors",
]
