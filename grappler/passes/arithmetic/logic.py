"""Comparisons, choices and boolean ops."""

from grappler.passes.arithmetic.table import COMMON_FLOATS, COMMON_TYPES, RULES, x, y, z
from grappler.rewrite.language import dtype, op, shared
from grappler.schema.dtypes import BOOL, INT32, INT64, STRING

for test, opposite in ((op.Equal, op.NotEqual), (op.NotEqual, op.Equal)):
    negated = op.LogicalNot(test(x, y, incompatible_shape_error=True))
    RULES.add("invert_comparison", negated, opposite(x, y), where=dtype(x, *COMMON_TYPES, BOOL, STRING))

for test, opposite in (
    (op.Less, op.GreaterEqual),
    (op.LessEqual, op.Greater),
    (op.Greater, op.LessEqual),
    (op.GreaterEqual, op.Less),
):
    negated = op.LogicalNot(test(x, y))
    RULES.add("invert_comparison", negated, opposite(x, y), where=dtype(x, INT32, INT64))
    # A NaN fails both a comparison and its opposite.
    RULES.add("invert_float_comparison", negated, opposite(x, y), where=dtype(x, COMMON_FLOATS), exact=False)

for select in (op.Select, op.SelectV2):
    RULES.add("swap_choices", select(shared(op.LogicalNot(z)), x, y), select(z, y, x))

# The whole gradient went to one of the two, so it stays the same.
for choose in (op.Maximum, op.Minimum, op.LogicalAnd, op.LogicalOr):
    RULES.add("drop_choice_between_equals", choose(x, x), x)
