"""Sums and products in another order. Integers wrap around to the same result; floats round to another."""

from itertools import product

import numpy as np

from grappler.ops.dims import same_shape
from grappler.passes.arithmetic.operands import (
    ADDS,
    COMMON_FLOATS,
    COMMON_TYPES,
    MAX_JOINED_INPUTS,
    MAX_NEW_CONSTANT_ELEMENTS,
    private_inner,
    type_of,
)
from grappler.passes.arithmetic.table import RULES
from grappler.rewrite.rules import Decline, Outcome, Replace, RuleEdit
from grappler.schema import dtypes
from grappler.schema.dtypes import Array
from grappler_core import ordering

_OFFSETS = ADDS | {"Sub", "BiasAdd"}
_SUMS = ADDS | {"AddN"}


def _constant_operand(edit: RuleEdit, node: int) -> tuple[int, Array] | None:
    """Its slot and its value, which broadcasts as in numpy."""
    if edit.op(node) == "BiasAdd" and edit.attrs(node)["data_format"] != b"NHWC":
        return None
    for slot in (1,) if edit.op(node) == "BiasAdd" else (1, 0):
        if (value := edit.constant(edit.input(node, slot))) is not None:
            return slot, value
    return None


def _combine_constants(edit: RuleEdit, node: int) -> Outcome:
    op = edit.op(node)
    if (outer := _constant_operand(edit, node)) is None or (op, outer[0]) == ("Sub", 0):
        return None
    first = private_inner(edit, node, 1 - outer[0], {"Mul"} if op == "Mul" else _OFFSETS)
    if first is None or (found := _constant_operand(edit, first)) is None:
        return None
    (slot, a), (_, b), inputs = found, outer, edit.inputs(first)
    if a.shape != b.shape and a.size != 1 and b.size != 1:
        return Decline("the constants differ in shape")
    if edit.op(first) == "BiasAdd" and (b.ndim > 1 or b.size > a.size):
        return Decline("the sum of the constants is no bias")
    larger = inputs[slot] if a.size >= b.size else edit.input(node, outer[0])
    if max(a.size, b.size) > MAX_NEW_CONSTANT_ELEMENTS and not edit.is_private(larger[0]):
        return Decline("a large constant is shared, and would be stored twice")
    is_subtracted = (op == "Sub") != ((edit.op(first), slot) == ("Sub", 1))
    with np.errstate(all="raise"):
        try:
            combined = np.asarray(a * b if op == "Mul" else a - b if is_subtracted else a + b)
        except FloatingPointError:
            return Decline("the combined constant is out of range")
    inputs[slot] = ordering.add_constant(edit, "/constant", combined, first)
    return Replace(edit.kind(first), inputs, [first])


@RULES.rule("Mul", after=["Mul"])
@RULES.rule(*ADDS, "Sub", after=["Const"])
def combine_integer_constants(edit: RuleEdit, node: int) -> Outcome:
    """(x + a) - b => x + (a - b), and (x * a) * b => x * (a * b)."""
    return _combine_constants(edit, node) if type_of(edit, node) in dtypes.INTEGERS else None


@RULES.rule("Mul", *_OFFSETS, after=["Const"], exact=False)
def combine_float_constants(edit: RuleEdit, node: int) -> Outcome:
    """Likewise, but not in half precision, where one rounding more or less shows."""
    return _combine_constants(edit, node) if type_of(edit, node) in (dtypes.FLOAT, dtypes.DOUBLE) else None


@RULES.rule(*ADDS, "Sub", after=["Mul", "RealDiv"], exact=False)
def hoist_common_factor(edit: RuleEdit, node: int) -> Outcome:
    """a * x + a * y => a * (x + y), and x / a + y / a => (x + y) / a."""
    ops = {"Mul", "RealDiv"} if type_of(edit, node) in COMMON_FLOATS else {"Mul"}
    if (left := private_inner(edit, node, 0, ops)) is None:
        return None
    if (right := private_inner(edit, node, 1, {edit.op(left)})) is None:
        return None
    if edit.controls(left) or edit.controls(right):  # x + y would run, and might fail, in a branch not taken
        return Decline("a term has control inputs")
    slots = (1, 0) if edit.op(left) == "Mul" else (1,)
    for i, j in product(slots, slots):
        if (factor := edit.input(left, i)) == edit.input(right, j):
            terms = edit.add("/terms", edit.kind(node), [edit.input(left, 1 - i), edit.input(right, 1 - j)], node)
            return Replace(edit.kind(left), [(terms, 0), factor], [left, right])
    return None


@RULES.rule(*_SUMS, after=_SUMS, exact=False)
def flatten_sums(edit: RuleEdit, node: int) -> Outcome:
    """(x + y) + z => AddN(x, y, z), which does not broadcast."""
    terms, bypassed = [], []
    for slot, term in enumerate(edit.inputs(node)):
        nested = private_inner(edit, node, slot, _SUMS)
        if nested is not None and edit.n_inputs(nested) < MAX_JOINED_INPUTS:
            terms += edit.inputs(nested)
            bypassed.append(nested)
        else:
            terms.append(term)
    if not bypassed or (dtype := type_of(edit, node)) not in COMMON_TYPES:
        return None
    shape = edit.shape(terms[0])
    if not all(same_shape(shape, edit.shape(term)) for term in terms):
        return Decline("its terms may differ in shape")
    return Replace(edit.catalog.kind("AddN", N=len(terms), T=dtype), terms, bypassed)
