"""Elementwise functions that undo or repeat each other."""

from itertools import product

from grappler.passes.arithmetic.table import COMMON_TYPES, RULES, x, y
from grappler.rewrite.language import dtype, op, shared
from grappler.schema.dtypes import FLOATS, INTEGERS

for involution in (op.Neg, op.LogicalNot, op.Invert, op.Conj):  # not Reciprocal, which rounds
    RULES.add("cancel_involution", involution(involution(x)), x)

for outer, inner in (
    *product((op.Floor, op.Ceil, op.Round, op.Rint), repeat=2),
    *((f, f) for f in (op.Abs, op.Relu, op.Relu6, op.ZerosLike, op.OnesLike, op.Snapshot)),
    (op.Relu, op.Relu6),
):
    once = inner(x)
    RULES.add("drop_repetition", outer(once), once)
once = op.Sign(x)  # that of a complex number rounds anew
RULES.add("drop_repetition", op.Sign(once), once, where=dtype(x, INTEGERS | FLOATS))

RULES.add("drop_relu_before_relu6", op.Relu6(shared(op.Relu(x))), op.Relu6(x))
RULES.add("subtract_instead_of_adding_negation", x + shared(-y), x - y, where=dtype(x, COMMON_TYPES))
RULES.add("add_instead_of_subtracting_negation", x - shared(-y), x + y, where=dtype(x, COMMON_TYPES))
