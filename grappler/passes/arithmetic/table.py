"""The pass's rule set, and the names that its rules share."""

from grappler.rewrite.language import RuleSet, constants, tensors
from grappler.schema import dtypes

RULES = RuleSet("arithmetic")

x, y, z = tensors("x y z")
a, b = constants("a b")

# Priorities, for rules that can match one node: x * 1 had better go than be regrouped with another constant.
DROPS_A_NEUTRAL, DROPS, USES_A_LITERAL, USES_A_SHAPE, REGROUPS, FLATTENS = 6, 5, 4, 3, 2, 1

# Every arithmetic op has had CPU kernels for these. Complex numbers obey fewer identities: inf * (1+0j) holds a NaN.
COMMON_FLOATS = (dtypes.HALF, dtypes.FLOAT, dtypes.DOUBLE)
COMMON_TYPES = (*COMMON_FLOATS, dtypes.INT32, dtypes.INT64)

MAX_JOINED_INPUTS = 64  # joining a chain of n nodes into one, link by link, would take n * n steps
