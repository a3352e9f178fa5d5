"""How each op does its work on images in the new layout."""

from collections.abc import Callable, Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np

from grappler.graph.core import Edit, Tensor
from grappler.graph.kinds import Kind
from grappler.ops.groups import DATA_FORMATS, ELEMENTWISE, REDUCTIONS
from grappler.ops.traits import op_set
from grappler.passes.layout.axes import Move, reshape_target
from grappler.schema import dtypes
from grappler.schema.dtypes import Array
from grappler_core import ordering
from grappler_core.flags import ALIASES, FED, IDENTITY, SWITCH


class Recipe(NamedTuple):
    move: Move
    kind: Kind
    image_slots: Sequence[int]  # the inputs to give in the new layout
    image_ports: Sequence[int]  # the outputs that come in the new layout; the others are as they were
    per_axis_slots: Sequence[int] = ()  # inputs with a row for each axis, such as sizes or paddings
    constants: Mapping[int, Array] = {}  # new values for constant inputs, by slot


class _Roles(NamedTuple):
    image_slots: tuple[int, ...] = (0,)
    image_ports: tuple[int, ...] = (0,)
    per_axis_slots: tuple[int, ...] = ()


_FORMATTED = {
    op: roles
    for names, roles in {
        "Conv2D Conv3D DepthwiseConv2dNative MaxPool MaxPool3D AvgPool AvgPool3D DepthToSpace SpaceToDepth": _Roles(),
        "BiasAdd FusedBatchNorm FusedBatchNormV2 FusedBatchNormV3": _Roles(),
        "MaxPoolV2": _Roles(per_axis_slots=(1, 2)),
        "Conv2DBackpropInput Conv3DBackpropInputV2 DepthwiseConv2dNativeBackpropInput": _Roles((2,), (0,), (0,)),
        "Conv2DBackpropFilter Conv3DBackpropFilterV2 DepthwiseConv2dNativeBackpropFilter": _Roles((0, 2), ()),
        "MaxPoolGrad MaxPool3DGrad": _Roles((0, 1, 2)),
        "MaxPoolGradV2": _Roles((0, 1, 2), per_axis_slots=(3, 4)),
        "AvgPoolGrad AvgPool3DGrad": _Roles((1,), per_axis_slots=(0,)),
        "FusedBatchNormGrad FusedBatchNormGradV2 FusedBatchNormGradV3": _Roles((0, 1)),
        "BiasAddGrad": _Roles(image_ports=()),
    }.items()
    for op in names.split()
}
FORMATTED_OPS = frozenset(_FORMATTED)
BIAS_OPS = op_set("BiasAdd BiasAddGrad")
_PER_AXIS_ATTRS = ("strides", "ksize", "dilations", "explicit_paddings")


def recipe_for(edit: Edit, node: int, to_channels_first: bool) -> Recipe | None:
    """None if the node cannot be converted."""
    op = edit.op(node)
    if op not in _WRITERS or not edit.is_rewritable(node):
        return None
    if edit.has(node, ALIASES) and ordering.may_change_later(edit, (node, 0)):
        return None  # it may hand on a variable's buffer, of which a Transpose would take a snapshot
    if edit.has(node, IDENTITY) and edit.has(edit.input(node, 0)[0], SWITCH | FED):
        return None  # an anchor: the permutation for its own twin's input would wait for it
    if op in FORMATTED_OPS:
        data_format = edit.attrs(node)["data_format"]
        if data_format not in DATA_FORMATS[not to_channels_first].values():
            return None
    if op in FORMATTED_OPS and op not in BIAS_OPS:
        rank = len(data_format)
    else:
        rank = len(edit.shape((node, 0) if op in ELEMENTWISE else edit.input(node, int(op == "Split"))) or ())
    return _WRITERS[op](edit, node, Move(rank, to_channels_first)) if rank in (4, 5) else None


def _formatted(edit: Edit, node: int, move: Move) -> Recipe | None:
    op, attrs, roles = edit.op(node), edit.attrs(node), _FORMATTED[edit.op(node)]
    if move.to_channels_first and op not in BIAS_OPS and not _has_channels_first_kernel(edit, node):
        return None
    changes: dict[str, Any] = {"data_format": (move._replace(rank=4) if op in BIAS_OPS else move).data_format}
    for name in _PER_AXIS_ATTRS:
        if values := attrs.get(name):
            if len(values) % move.rank:
                return None
            width = len(values) // move.rank
            moved = tuple([values[axis * width + index] for axis in move.permutation for index in range(width)])
            if moved != values:  # else leave it unwritten, as an older TensorFlow may lack it
                changes[name] = moved
    per_axis_slots = roles.per_axis_slots
    if op == "Conv2DBackpropInput":  # it also takes the height and the width alone
        if (shape := edit.shape(edit.input(node, 0))) not in ((2,), (4,)):
            return None
        per_axis_slots = per_axis_slots if shape == (4,) else ()
    kind = edit.catalog.modified(edit.kind(node), **changes)
    return Recipe(move, kind, roles.image_slots, roles.image_ports, per_axis_slots)


def _has_channels_first_kernel(edit: Edit, node: int) -> bool:
    """There is none for integers, nor for pooling across channels."""
    attrs, slots = edit.attrs(node), _FORMATTED[edit.op(node)].per_axis_slots
    is_v2_pool = edit.op(node) in ("MaxPoolV2", "MaxPoolGradV2")
    window = edit.fact(edit.input(node, slots[0])).elements if is_v2_pool else attrs.get("ksize", (1,))
    return attrs["T"] in dtypes.FLOATS and window is not None and window[-1:] == (1,)


def _elementwise(edit: Edit, node: int, move: Move) -> Recipe | None:
    slots = []
    for slot, tensor in enumerate(edit.inputs(node)):
        shape = edit.shape(tensor)
        if shape is None or (len(shape) < move.rank and reshape_target(shape) is None):
            return None
        if len(shape) == move.rank or any(size != 1 for size in shape):
            slots.append(slot)
    return Recipe(move, edit.kind(node), slots, [0])


def _along_axis(edit: Edit, node: int, move: Move) -> Recipe | None:
    last = edit.n_inputs(node) - 1
    axis_slot, slots = {"ConcatV2": (last, range(last)), "Split": (0, [1]), "SplitV": (2, [0])}[edit.op(node)]
    if (axis := _moved_axes(edit, edit.input(node, axis_slot), move)) is None:
        return None
    return Recipe(move, edit.kind(node), slots, range(len(edit.kind(node).output_types)), constants={axis_slot: axis})


def _with_rows_per_axis(edit: Edit, node: int, move: Move) -> Recipe | None:
    return Recipe(move, edit.kind(node), [0], [0], [1, 2] if edit.op(node) == "Slice" else [1])


def _reduction(edit: Edit, node: int, move: Move) -> Recipe | None:
    if (axes := _moved_axes(edit, edit.input(node, 1), move)) is None:
        return None
    keeps_rank = edit.attrs(node)["keep_dims"]
    if not keeps_rank and not _rest_keeps_order(axes.ravel().tolist(), move):
        return None
    return Recipe(move, edit.kind(node), [0], [0] if keeps_rank else [], constants={1: axes})


def _squeeze(edit: Edit, node: int, move: Move) -> Recipe | None:
    axes = [move.back.permutation[axis % move.rank] for axis in edit.attrs(node)["squeeze_dims"]]
    if not _rest_keeps_order(axes, move):
        return None
    return Recipe(move, edit.catalog.modified(edit.kind(node), squeeze_dims=sorted(axes)), [0], [])


def _transpose(edit: Edit, node: int, move: Move) -> Recipe | None:
    axes = _moved_axes(edit, edit.input(node, 1), move)
    return None if axes is None else Recipe(move, edit.kind(node), [0], [], constants={1: axes})


def _shape(edit: Edit, node: int, move: Move) -> Recipe | None:
    return Recipe(move, edit.kind(node), [0], [])


def _moved_axes(edit: Edit, tensor: Tensor, move: Move) -> Array | None:
    """Where the axes that this constant names are in the new layout."""
    axes = edit.constant(tensor)
    if axes is None or axes.dtype.kind != "i" or ((axes < -move.rank) | (axes >= move.rank)).any():
        return None
    return np.asarray(np.array(move.back.permutation, axes.dtype)[axes])


def _rest_keeps_order(new_axes: list[int], move: Move) -> bool:
    """Whether an image without these axes is the same in both layouts: [N, C] is, and [N, W, C] is not."""
    return move.back.keeps_order_of(set(range(move.rank)) - set(new_axes))


_WRITERS: dict[str, Callable[[Edit, int, Move], Recipe | None]] = {
    **dict.fromkeys(FORMATTED_OPS, _formatted),
    **dict.fromkeys(ELEMENTWISE, _elementwise),
    **dict.fromkeys(op_set("ConcatV2 Split SplitV"), _along_axis),
    **dict.fromkeys(op_set("Pad PadV2 MirrorPad Tile Slice"), _with_rows_per_axis),
    **dict.fromkeys(REDUCTIONS, _reduction),
    "Squeeze": _squeeze,
    "Transpose": _transpose,
    "Shape": _shape,
}
