"""What each op's outputs are known to be, given what is known of its inputs.

`SHAPE_RULES[op](attrs, *inputs)` gives a Fact, or a list with one per output; outputs past the end of the
list are unknown. A rule states only what the op's kernel guarantees, which is at times less than TensorFlow's
shape function claims. It never creates a Symbol. On inputs that TensorFlow rejects, or a variant of the op
that it does not model, it may raise one of `RULE_ERRORS`, and then nothing is known.
"""

from grappler.ops.shape_rules import (  # noqa: F401  (importing a family registers its rules)
    containers,
    convolution,
    creation,
    elementwise,
    forwarding,
    images,
    indexing,
    joining,
    layers,
    linalg,
    reductions,
    reshaping,
    shape_queries,
    slicing,
    sparse,
    strings,
    variables,
)
from grappler.ops.shape_rules.table import SHAPE_RULES

__all__ = ["RULE_ERRORS", "SHAPE_RULES"]

RULE_ERRORS = (ValueError, IndexError, TypeError, ZeroDivisionError, KeyError)
