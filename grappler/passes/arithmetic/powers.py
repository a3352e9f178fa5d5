"""Squares, roots, reciprocals, exponentials and logarithms that have an op of their own."""

import numpy as np

from grappler.passes.arithmetic.operands import (
    ADDS,
    COMMON_FLOATS,
    DIVISIONS,
    MAY_BROADCAST,
    UNIFORM_SOURCES,
    become,
    private_inner,
    type_of,
    uniform_operand,
)
from grappler.passes.arithmetic.table import RULES
from grappler.rewrite.rules import Decline, Forward, Outcome, RuleEdit
from grappler_core import ordering

_OP_OF_EXPONENT = {2: "Square", 0.5: "Sqrt", -0.5: "Rsqrt", -1: "Reciprocal"}


@RULES.rule("Mul")
def square_instead_of_multiplying(edit: RuleEdit, node: int) -> Outcome:
    """x * x => Square(x)."""
    left, right = edit.inputs(node)
    return become(edit, node, "Square", [left]) if left == right else None


@RULES.rule("Square", after=["Sub"])
def fuse_squared_difference(edit: RuleEdit, node: int) -> Outcome:
    """Square(x - y) => SquaredDifference(x, y), which for complex numbers is another function."""
    sub = private_inner(edit, node, 0, {"Sub"})
    return None if sub is None else become(edit, node, "SquaredDifference", edit.inputs(sub), [sub])


@RULES.rule("Pow", after=UNIFORM_SOURCES, exact=False)
def name_power(edit: RuleEdit, node: int) -> Outcome:
    """x ** 1 => x, x ** 2 => Square(x), and likewise Sqrt, Rsqrt and Reciprocal. Integers refuse to take x ** -1."""
    exponent = uniform_operand(edit, node)
    if exponent is None or exponent.slot != 1 or exponent.value == 0:
        return None
    if exponent.value < 0 and type_of(edit, node) not in COMMON_FLOATS:
        return None
    if exponent.may_broadcast_other(edit):
        return MAY_BROADCAST
    if exponent.value == 1:
        return Forward(exponent.other)
    return become(edit, node, _OP_OF_EXPONENT[exponent.value], [exponent.other])


@RULES.rule(*DIVISIONS, after=UNIFORM_SOURCES, exact=False)
def name_reciprocal(edit: RuleEdit, node: int) -> Outcome:
    """1 / x => Reciprocal(x)."""
    one = uniform_operand(edit, node)
    if one is None or (one.slot, one.value) != (0, 1) or type_of(edit, node) not in COMMON_FLOATS:
        return None
    return MAY_BROADCAST if one.may_broadcast_other(edit) else become(edit, node, "Reciprocal", [one.other])


@RULES.rule("Reciprocal", after=["Sqrt"], exact=False)
def fuse_reciprocal_root(edit: RuleEdit, node: int) -> Outcome:
    """Reciprocal(Sqrt(x)) => Rsqrt(x)."""
    root = private_inner(edit, node, 0, {"Sqrt"})
    return None if root is None else become(edit, node, "Rsqrt", edit.inputs(root), [root])


@RULES.rule(*DIVISIONS, after=["Sqrt"], exact=False)
def multiply_by_reciprocal_root(edit: RuleEdit, node: int) -> Outcome:
    """x / Sqrt(y) => x * Rsqrt(y)."""
    if (root := private_inner(edit, node, 1, {"Sqrt"})) is None or (dtype := type_of(edit, node)) not in COMMON_FLOATS:
        return None
    factor = edit.add_op("/rsqrt", "Rsqrt", edit.inputs(root), node, T=dtype)
    return become(edit, node, "Mul", [edit.input(node, 0), factor], [root])


@RULES.rule(*DIVISIONS, after=["Const"], exact=False)
def multiply_by_reciprocal(edit: RuleEdit, node: int) -> Outcome:
    """x / c => x * (1 / c)."""
    dividend, divisor = edit.inputs(node)
    if type_of(edit, node) not in COMMON_FLOATS or (value := edit.constant(divisor)) is None:
        return None
    if not edit.is_private(divisor[0]):
        return Decline("the divisor is shared, and would be stored twice")
    tiny = np.finfo(value.dtype).tiny
    if not ((tiny <= abs(value)) & (abs(value) <= 1 / tiny)).all():
        return Decline("the reciprocal is out of range")
    return become(
        edit, node, "Mul", [dividend, ordering.add_constant(edit, "/reciprocal", np.asarray(1 / value), node)]
    )


@RULES.rule("Log", after=ADDS, exact=False)
def fuse_log1p(edit: RuleEdit, node: int) -> Outcome:
    """Log(1 + x) => Log1p(x)."""
    add = private_inner(edit, node, 0, ADDS)
    if add is None or (one := uniform_operand(edit, add)) is None or one.value != 1:
        return None
    return MAY_BROADCAST if one.may_broadcast_other(edit) else become(edit, node, "Log1p", [one.other], [add])


@RULES.rule("Sub", after=["Exp"], exact=False)
def fuse_expm1(edit: RuleEdit, node: int) -> Outcome:
    """Exp(x) - 1 => Expm1(x)."""
    exp = private_inner(edit, node, 0, {"Exp"})
    if exp is None or (one := uniform_operand(edit, node)) is None or one.value != 1:
        return None
    return MAY_BROADCAST if one.may_broadcast_other(edit) else become(edit, node, "Expm1", edit.inputs(exp), [exp])


@RULES.rule("Log", after=["Softmax"], exact=False)
def fuse_log_softmax(edit: RuleEdit, node: int) -> Outcome:
    """Log(Softmax(x)) => LogSoftmax(x)."""
    softmax = private_inner(edit, node, 0, {"Softmax"})
    return None if softmax is None else become(edit, node, "LogSoftmax", edit.inputs(softmax), [softmax])
