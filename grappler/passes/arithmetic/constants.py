"""Binary ops with an operand of all zeros or all ones."""

import numpy as np

from grappler.ops.dims import n_elements, numbers, same_shape
from grappler.passes.arithmetic.operands import (
    ADDS,
    DIVISIONS,
    LOSES_GRADIENT,
    MAX_NEW_CONSTANT_ELEMENTS,
    MAY_BROADCAST,
    UNIFORM_SOURCES,
    Uniform,
    become,
    has_gradient,
    type_of,
    uniform_operand,
)
from grappler.passes.arithmetic.table import RULES
from grappler.rewrite.rules import Decline, Forward, Outcome, Replace, RuleEdit
from grappler.schema import dtypes

_SUMS = ADDS | {"Sub", "BiasAdd"}
_EITHER_SIDE = ADDS | {"Mul", "LogicalAnd", "LogicalOr"}
_EXACT_TYPES = dtypes.INTEGERS | {dtypes.BOOL}
_REAL_TYPES = _EXACT_TYPES | dtypes.FLOATS


def _operand_of(edit: RuleEdit, node: int, value: float) -> Uniform | None:
    """On the right, unless the op commutes."""
    operand = uniform_operand(edit, node)
    if operand is None or operand.value != value or type_of(edit, node) not in _REAL_TYPES:
        return None
    return operand if operand.slot == 1 or edit.op(node) in _EITHER_SIDE else None


def _forward_other(edit: RuleEdit, node: int, operand: Uniform) -> Outcome:
    return MAY_BROADCAST if edit.op(node) != "BiasAdd" and operand.may_broadcast_other(edit) else Forward(operand.other)


@RULES.rule("Mul", "LogicalAnd", "FloorDiv", *DIVISIONS, after=UNIFORM_SOURCES)
def drop_one(edit: RuleEdit, node: int) -> Outcome:
    """x * 1, x / 1, x & true => x. For floats, x // 1 rounds down."""
    operand = _operand_of(edit, node, 1)
    if operand is None or (edit.op(node) == "FloorDiv" and type_of(edit, node) not in dtypes.INTEGERS):
        return None
    return _forward_other(edit, node, operand)


@RULES.rule("LogicalOr", *_SUMS, after=UNIFORM_SOURCES)
def drop_zero(edit: RuleEdit, node: int) -> Outcome:
    """x + 0, x - 0, x | false => x. For floats, just x + -0.0 and x - 0.0."""
    if (operand := _operand_of(edit, node, 0)) is None:
        return None
    if type_of(edit, node) in dtypes.FLOATS and operand.is_negative == (edit.op(node) == "Sub"):
        return Decline("it turns -0.0 into 0.0 (see --aggressive)")
    return _forward_other(edit, node, operand)


@RULES.rule(*_SUMS, after=UNIFORM_SOURCES, exact=False)
def drop_zero_of_either_sign(edit: RuleEdit, node: int) -> Outcome:
    """x + 0.0 => x."""
    operand = _operand_of(edit, node, 0)
    return operand and _forward_other(edit, node, operand)


def _absorb(edit: RuleEdit, node: int, operand: Uniform) -> Outcome:
    shape = edit.shape((node, 0))
    if same_shape(shape, edit.shape(operand.tensor)):
        return Forward(operand.tensor)
    if (size := n_elements(shape)) is None or size > MAX_NEW_CONSTANT_ELEMENTS:
        return Decline("its result is large, or has an unknown shape")
    value = np.full(numbers(shape), operand.value, dtypes.to_numpy(type_of(edit, node)))
    return Replace(edit.catalog.constant(value), [])


@RULES.rule("Mul", "LogicalAnd", "LogicalOr", after=UNIFORM_SOURCES)
def absorb_operand(edit: RuleEdit, node: int) -> Outcome:
    """x * 0 => 0 for integers, x & false => false, x | true => true."""
    if type_of(edit, node) not in _EXACT_TYPES:
        return None
    operand = _operand_of(edit, node, edit.op(node) == "LogicalOr")
    return operand and _absorb(edit, node, operand)


@RULES.rule("Mul", after=UNIFORM_SOURCES, exact=False)
def absorb_float_operand(edit: RuleEdit, node: int) -> Outcome:
    """x * 0.0 => 0.0, though Inf * 0.0 is NaN."""
    operand = _operand_of(edit, node, 0)
    return operand and (LOSES_GRADIENT if has_gradient(edit, node) else _absorb(edit, node, operand))


def _negate_other(edit: RuleEdit, node: int, operand: Uniform) -> Outcome:
    return MAY_BROADCAST if operand.may_broadcast_other(edit) else become(edit, node, "Neg", [operand.other])


@RULES.rule("Mul", after=UNIFORM_SOURCES)
def negate_instead_of_multiplying(edit: RuleEdit, node: int) -> Outcome:
    """x * -1 => -x."""
    operand = _operand_of(edit, node, -1)
    return operand and _negate_other(edit, node, operand)


@RULES.rule("Sub", after=UNIFORM_SOURCES, exact=False)
def negate_instead_of_subtracting(edit: RuleEdit, node: int) -> Outcome:
    """0 - x => -x, though 0.0 - 0.0 is not -0.0."""
    operand = uniform_operand(edit, node)
    return _negate_other(edit, node, operand) if operand and (operand.slot, operand.value) == (0, 0) else None
