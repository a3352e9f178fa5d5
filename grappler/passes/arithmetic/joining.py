"""Tensors that are joined twice, joined and taken apart, or taken apart and joined."""

from itertools import groupby

from grappler.graph.core import Tensor
from grappler.ops.families import evaluate
from grappler.passes.arithmetic.operands import (
    LOSES_GRADIENT,
    MAX_JOINED_INPUTS,
    has_gradient,
    inner,
    integer,
    private_inner,
)
from grappler.passes.arithmetic.table import RULES
from grappler.rewrite.rules import Forward, Outcome, Replace, RuleEdit
from grappler.rewrite.versions import has_op
from grappler.schema.dtypes import Array
from grappler_core import ordering

_SLOTS_OF_VALUE_AND_AXIS = {"Split": (1, 0), "SplitV": (0, 2)}


def _concat_axis(edit: RuleEdit, concat: int) -> int | None:
    return integer(edit, edit.input(concat, edit.n_inputs(concat) - 1))


def _concat_of(edit: RuleEdit, node: int, parts: list[Tensor], bypassed: list[int]) -> Replace:
    return Replace(edit.catalog.modified(edit.kind(node), N=len(parts)), [*parts, edit.inputs(node)[-1]], bypassed)


@RULES.rule("ConcatV2", after=["ConcatV2"])
def flatten_concats(edit: RuleEdit, node: int) -> Outcome:
    """Concat(Concat(x, y), z) => Concat(x, y, z), along one axis."""
    if (axis := _concat_axis(edit, node)) is None:
        return None
    parts, bypassed = [], []
    for slot, part in enumerate(edit.inputs(node)[:-1]):
        nested = private_inner(edit, node, slot, {"ConcatV2"})
        if nested is not None and edit.n_inputs(nested) <= MAX_JOINED_INPUTS and _concat_axis(edit, nested) == axis:
            parts += edit.inputs(nested)[:-1]
            bypassed.append(nested)
        else:
            parts.append(part)
    return _concat_of(edit, node, parts, bypassed) if bypassed else None


@RULES.rule("ConcatV2", after=["Const"])
def join_constant_parts(edit: RuleEdit, node: int) -> Outcome:
    """Concat(x, c1, c2) => Concat(x, c), if nothing else reads the constants."""
    *parts, axis = edit.inputs(node)
    joined: list[Tensor] = []
    for are_constant, group in groupby(parts, lambda part: edit.op(part[0]) == "Const" and edit.is_private(part[0])):
        run = list(group)
        value = _concatenated(edit, node, [*run, axis]) if are_constant and 1 < len(run) < len(parts) else None
        joined += run if value is None else [ordering.add_constant(edit, "/parts", value, node)]
    return _concat_of(edit, node, joined, []) if len(joined) < len(parts) else None


def _concatenated(edit: RuleEdit, node: int, inputs: list[Tensor]) -> Array | None:
    values = [value for tensor in inputs if (value := edit.constant(tensor)) is not None]
    outputs = evaluate("ConcatV2", edit.attrs(node), values) if len(values) == len(inputs) else None
    return outputs[0] if outputs else None


def _are_all_outputs(edit: RuleEdit, tensors: list[Tensor], node: int) -> bool:
    return tensors == [(node, port) for port in range(len(edit.kind(node).output_types))]


@RULES.rule("ConcatV2", after=_SLOTS_OF_VALUE_AND_AXIS)
def cancel_split(edit: RuleEdit, node: int) -> Outcome:
    """Concat(*Split(x)) => x, along one axis."""
    split = inner(edit, node, 0, _SLOTS_OF_VALUE_AND_AXIS)
    if split is None or not _are_all_outputs(edit, edit.inputs(node)[:-1], split):
        return None
    value, axis = (edit.input(split, slot) for slot in _SLOTS_OF_VALUE_AND_AXIS[edit.op(split)])
    split_axis = integer(edit, axis)
    return Forward(value, [split]) if split_axis is not None and split_axis == _concat_axis(edit, node) else None


@RULES.rule("Pack", after=["Unpack"])
def cancel_unpack(edit: RuleEdit, node: int) -> Outcome:
    """Pack(*Unpack(x)) => x, along one axis."""
    unpack = inner(edit, node, 0, {"Unpack"})
    if unpack is None or edit.attrs(unpack)["axis"] != edit.attrs(node)["axis"]:
        return None
    return Forward(edit.input(unpack, 0), [unpack]) if _are_all_outputs(edit, edit.inputs(node), unpack) else None


@RULES.rule("Unpack", after=["Pack"])
def cancel_pack(edit: RuleEdit, node: int) -> Outcome:
    """Unpack(Pack(x, y)) => x, y, along one axis."""
    pack, attrs = inner(edit, node, 0, {"Pack"}), edit.attrs(node)
    if pack is None or (edit.attrs(pack)["axis"], edit.n_inputs(pack)) != (attrs["axis"], attrs["num"]):
        return None
    if has_gradient(edit, node):
        return LOSES_GRADIENT
    identities = edit.catalog.kind("IdentityN", T=edit.kind(node).output_types)
    return Replace(identities, edit.inputs(pack), [pack]) if has_op(edit.context, "IdentityN") else None


@RULES.rule("StridedSlice", after=["Pack"])
def pick_packed_item(edit: RuleEdit, node: int) -> Outcome:
    """Pack(x, y)[1] => y."""
    pack, attrs = inner(edit, node, 0, {"Pack"}), edit.attrs(node)
    if pack is None or edit.attrs(pack)["axis"] != 0 or attrs["shrink_axis_mask"] != 1:
        return None
    if any(attrs[mask] for mask in ("begin_mask", "end_mask", "ellipsis_mask", "new_axis_mask")):
        return None
    items, index, stride = edit.inputs(pack), integer(edit, edit.input(node, 1)), integer(edit, edit.input(node, 3))
    if index is None or stride != 1 or not -len(items) <= index < len(items):
        return None
    return LOSES_GRADIENT if has_gradient(edit, node) else Forward(items[index], [pack])
