"""Tensors that are joined and taken apart, or taken apart and joined."""

from collections import Counter
from itertools import groupby
from typing import Any

from grappler.ops.families import evaluate
from grappler.ops.groups import SPLIT_SLOTS
from grappler.passes.arithmetic.table import DROPS, RULES, USES_A_SHAPE
from grappler.rewrite.expressions import Expression, as_expression
from grappler.rewrite.language import op
from grappler.rewrite.rule_set import Answer
from grappler.rewrite.views import Node, Tensor, is_private, n_reads

MAX_SHARED_ITEMS = 256  # of a Pack with several readers, since picking one item looks at all


def _integer(tensor: Tensor) -> int | None:
    """The value of a constant axis or index."""
    value = tensor.value
    return int(value.item()) if value is not None and value.size == 1 and value.dtype.kind == "i" else None


@RULES.visit(op.ConcatV2)
def join_constant_parts(node: Node) -> Answer:
    """Concat(x, c1, c2) => Concat(x, c), if nothing else reads the constants."""
    *parts, axis = node.inputs
    if len(parts) < 3 or (axis_value := axis.value) is None:
        return None
    joined: list[Any] = []
    for are_constant, group in groupby(parts, lambda part: part.value is not None and is_private(part)):
        run = list(group)
        values = [value for part in run if (value := part.value) is not None]
        is_worth_it = are_constant and 1 < len(run) < len(parts)
        outputs = evaluate("ConcatV2", node.attrs, [*values, axis_value]) if is_worth_it else None
        joined += run if outputs is None else [as_expression(outputs[0])]
    return op.ConcatV2(joined, axis) if len(joined) < len(parts) else None


@RULES.visit(op.ConcatV2, reading=[op.Split, op.SplitV], priority=DROPS)
def cancel_split(node: Node) -> Answer:
    """Concat(*Split(x), y) => Concat(x, y), along one axis."""
    *parts, axis = node.inputs
    joined = []
    for split, group in groupby(parts, lambda part: part.node):
        run = list(group)
        if split.op in SPLIT_SLOTS and len(run) == split.attrs["num_split"] and run == split.outputs:
            value, split_axis = (split.inputs[slot] for slot in SPLIT_SLOTS[split.op])
            run = [value] if _integer(axis) is not None and _integer(axis) == _integer(split_axis) else run
        joined += run
    return None if joined == parts else joined[0] if len(joined) == 1 else op.ConcatV2(joined, axis)


@RULES.visit(op.ConcatV2, reading=[op.Reshape], priority=USES_A_SHAPE)
def transpose_blocks_at_once(node: Node) -> Answer:
    """Blocks of columns that are each transposed and flattened are pieces of the whole, transposed and flattened.

    Keras packs an RNN's weights for cuDNN this way.
    """
    *parts, axis = node.inputs
    blocks = {part: block for part in parts if (block := _flattened_columns(part)) is not None}
    pieces: dict[Tensor, Expression] = {}
    for split, n_blocks in Counter(block.node for block in dict.fromkeys(blocks.values())).items():
        if n_blocks == n_reads(split) == split.attrs["num_split"] > 1:
            whole = op.Reshape(op.Transpose(split.inputs[1], [1, 0]), [-1])
            in_pieces = op.Split(0, whole, num_split=n_blocks)
            pieces |= {block: in_pieces[block.port] for block in split.outputs}
    if not pieces:
        return None
    return op.ConcatV2([pieces.get(blocks[part], part) if part in blocks else part for part in parts], axis)


def _flattened_columns(part: Tensor) -> Tensor | None:
    """The block, if the part is `Reshape(Transpose(block), [-1])` of an output of a Split."""
    for name, argument in (("Reshape", [-1]), ("Transpose", [1, 0])):
        if part.node.op != name or not is_private(part):
            return None
        part, given = part.node.inputs
        if given.value is None or given.value.tolist() != argument:
            return None
    return part if part.node.op == "Split" and _integer(part.node.inputs[0]) in (1, -1) else None


@RULES.visit(op.Pack, reading=[op.Unpack])
def cancel_unpack(node: Node) -> Answer:
    """Pack(*Unpack(x)) => x, along one axis."""
    unpack = node.inputs[0].node
    is_undone = unpack.op == "Unpack" and _are_inverse(node, unpack) and node.inputs == unpack.outputs
    return unpack.inputs[0] if is_undone else None


@RULES.visit(op.Unpack, reading=[op.Pack])
def cancel_pack(node: Node) -> Answer:
    """Unpack(Pack(x, y)) => x, y, along one axis."""
    pack = node.inputs[0].node
    return pack.inputs if pack.op == "Pack" and _are_inverse(pack, node) else None


def _are_inverse(pack: Node, unpack: Node) -> bool:
    return (pack.attrs["axis"], pack.attrs["N"]) == (unpack.attrs["axis"], unpack.attrs["num"])


@RULES.visit(op.StridedSlice, reading=[op.Pack])
def pick_packed_item(node: Node) -> Answer:
    """Pack(x, y)[1] => y."""
    (packed, begin, _, strides), attrs = node.inputs, node.attrs
    if packed.node.op != "Pack" or packed.node.attrs["axis"] != 0 or attrs["shrink_axis_mask"] != 1:
        return None
    if any(attrs[mask] for mask in ("begin_mask", "end_mask", "ellipsis_mask", "new_axis_mask")):
        return None
    if packed.node.attrs["N"] > MAX_SHARED_ITEMS and not is_private(packed):
        return None
    items, index = packed.node.inputs, _integer(begin)
    return items[index] if index is not None and _integer(strides) == 1 and -len(items) <= index < len(items) else None
