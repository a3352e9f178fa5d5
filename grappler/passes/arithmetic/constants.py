"""Binary ops with an operand of all zeros or all ones."""

from grappler.passes.arithmetic.table import (
    COMMON_TYPES,
    DROPS,
    DROPS_A_NEUTRAL,
    RULES,
    USES_A_LITERAL,
    USES_A_SHAPE,
    x,
)
from grappler.rewrite.language import RESULT, any_of, dtype, op, same_shape
from grappler.schema.dtypes import BOOL, FLOATS, INTEGERS

RULES.add("drop_one", any_of(x * 1, x / 1, op.LogicalAnd(x, True)), x, priority=DROPS_A_NEUTRAL)
RULES.add("drop_one", op.FloorDiv(x, 1), x, where=dtype(x, INTEGERS), priority=DROPS_A_NEUTRAL)

# -0.0 + 0.0 is 0.0, so a float's zero has to have the right sign. An integer's has none.
unchanged = any_of(x + -0.0, x - 0.0, op.BiasAdd(x, -0.0), op.LogicalOr(x, False))
RULES.add("drop_zero", unchanged, x, priority=DROPS_A_NEUTRAL)
RULES.add(
    "drop_zero_of_either_sign",
    any_of(x + 0.0, x - -0.0, op.BiasAdd(x, 0.0)),
    x,
    where=dtype(x, FLOATS),
    exact=False,
    priority=DROPS,
)

zero, false, true = any_of(0.0, -0.0), any_of(False), any_of(True)
is_common = dtype(x, COMMON_TYPES)
RULES.add("negate_instead_of_multiplying", x * -1, -x, where=is_common, priority=USES_A_LITERAL)
RULES.add("negate_instead_of_subtracting", zero - x, -x, where=is_common, exact=False, priority=USES_A_LITERAL)

for name, pattern, absorber, types, exact in (
    ("absorb_operand", x * zero, zero, INTEGERS, True),
    ("absorb_operand", op.LogicalAnd(x, false), false, [BOOL], True),
    ("absorb_operand", op.LogicalOr(x, true), true, [BOOL], True),
    ("absorb_float_operand", x * zero, zero, FLOATS, False),  # Inf * 0.0 is NaN
):
    is_typed = dtype(x, types)
    RULES.add(name, pattern, absorber, where=is_typed & same_shape(absorber, RESULT), exact=exact, priority=DROPS)
    RULES.add(name, pattern, absorber is true, where=is_typed, exact=exact, priority=USES_A_SHAPE)
