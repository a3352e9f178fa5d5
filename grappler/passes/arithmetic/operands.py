"""What rules ask about a node's operands, and the guards that many of them share."""

import math
from collections.abc import Collection, Container
from typing import NamedTuple

import numpy as np

from grappler.graph.core import Tensor
from grappler.graph.kinds import Kind
from grappler.ops.traits import op_set
from grappler.rewrite.rules import Decline, Outcome, Replace, RuleEdit
from grappler.rewrite.versions import has_op
from grappler.schema import dtypes
from grappler_core.flags import CONST

ADDS = op_set("Add AddV2")
DIVISIONS = op_set("Div RealDiv")
UNIFORM_SOURCES = op_set("Const Fill OnesLike ZerosLike")

# Every arithmetic op has had CPU kernels for these. Complex numbers obey fewer identities: inf * (1+0j) holds a NaN.
COMMON_FLOATS = frozenset({dtypes.HALF, dtypes.FLOAT, dtypes.DOUBLE})
COMMON_TYPES = COMMON_FLOATS | {dtypes.INT32, dtypes.INT64}

MAX_JOINED_INPUTS = 64  # joining a chain of n nodes into one, link by link, would take n * n steps
MAX_NEW_CONSTANT_ELEMENTS = 512  # unless it takes the place of one as large

MAY_BROADCAST = Decline("the constant may broadcast the other operand")
LOSES_GRADIENT = Decline("an input would have no gradient, instead of one of zero")

_NOTABLE_VALUES = frozenset({0, 1, -1, 2, 0.5, -0.5})


def inner(edit: RuleEdit, node: int, slot: int, ops: Container[str]) -> int | None:
    """The producer of this input, if it is one of these ops and the node may read past it."""
    found = edit.producer(edit.input(node, slot), ops)
    return found if found is not None and may_bypass(edit, node, found) else None


def private_inner(edit: RuleEdit, node: int, slot: int, ops: Container[str]) -> int | None:
    """Likewise, if it goes once the node no longer reads it, so that its work is not done twice."""
    found = inner(edit, node, slot, ops)
    return found if found is not None and edit.is_private(found) else None


def may_bypass(edit: RuleEdit, node: int, producer: int) -> bool:
    return edit.is_rewritable(producer) and not edit.is_named(producer) and edit.same_device(node, producer)


def type_of(edit: RuleEdit, node: int) -> int:
    """That of its operands."""
    return edit.attrs(node).get("T", dtypes.BOOL)


def has_gradient(edit: RuleEdit, node: int) -> bool:
    return edit.context.module.differentiable and type_of(edit, node) not in {*dtypes.INTEGERS, dtypes.BOOL}


def become(edit: RuleEdit, node: int, op: str, inputs: list[Tensor], bypassed: Collection[int] = ()) -> Outcome:
    """Replace the node by another op, whose only attribute is the same `T`."""
    if (dtype := type_of(edit, node)) not in COMMON_TYPES:
        return Decline(f"{op} may have no kernel for {dtypes.name_of(dtype)}")
    if not has_op(edit.context, op):
        return Decline(f"the model's TensorFlow had no {op}")
    return Replace(edit.catalog.kind(op, T=dtype), inputs, bypassed)


def integer(edit: RuleEdit, tensor: Tensor) -> int | None:
    """The value of a constant axis or index."""
    value = edit.constant(tensor)
    return int(value.item()) if value is not None and value.size == 1 and value.dtype.kind == "i" else None


class Uniform(NamedTuple):
    """An operand of a binary op whose elements are all `value`, down to the sign of a zero."""

    slot: int
    value: float
    tensor: Tensor
    other: Tensor

    @property
    def is_negative(self) -> bool:
        return math.copysign(1, self.value) < 0

    def may_broadcast_other(self, edit: RuleEdit) -> bool:
        if (own := edit.shape(self.tensor)) == ():
            return False
        if own is None or (other := edit.shape(self.other)) is None or len(other) < len(own):
            return True
        return not all(a == 1 or (a is not None and a == b) for a, b in zip(own[::-1], other[::-1], strict=False))


def uniform_operand(edit: RuleEdit, node: int) -> Uniform | None:
    """Only for the few values that some rule looks for."""
    left, right = edit.inputs(node)
    if (value := _uniform_value(edit, right)) is not None:
        return Uniform(1, value, right, left)
    value = _uniform_value(edit, left)
    return None if value is None else Uniform(0, value, left, right)


class _Repeated(dict[Kind, float | None]):
    pass


def _uniform_value(edit: RuleEdit, tensor: Tensor) -> float | None:
    if (source := edit.producer(tensor, UNIFORM_SOURCES)) is None:
        return None
    kind = edit.kind(source)
    if kind.op == "Const":
        known = edit.context.cache(_Repeated)
        if kind not in known:
            known[kind] = _repeated_element(kind)
        return known[kind]
    if kind.op == "Fill":
        element = edit.input(source, 1)
        return _uniform_value(edit, element) if edit.has(element[0], CONST) else None
    return float(kind.op == "OnesLike")


def _repeated_element(constant: Kind) -> float | None:
    array = constant.value
    if array is None or not array.size or array.dtype.kind in "cO":
        return None
    if (first := float(array.item(0))) not in _NOTABLE_VALUES:
        return None
    bits = array.view(np.dtype(f"u{array.itemsize}"))
    return first if array.size == 1 or (bits == bits.item(0)).all() else None
