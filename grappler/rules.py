"""Write rewrites of your own, as patterns and replacements. docs/extending.md is the manual."""

from grappler.rewrite.language import (
    RESULT,
    Decline,
    RuleSet,
    about,
    any_of,
    constants,
    dtype,
    op,
    rank,
    same_shape,
    shared,
    tensors,
)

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
