"""The rule set, and the names that its rules share.

A target runs without --aggressive, so a rule here counts as exact if no more than its rounding may change.
"""

from grappler.rewrite.language import RuleSet, tensors
from grappler.schema import dtypes

RULES = RuleSet("serving_layers")

x, y, z = tensors("x y z")

WIDE_FLOATS = (dtypes.FLOAT, dtypes.DOUBLE)  # in 16 bits, another rounding shows in the third digit
