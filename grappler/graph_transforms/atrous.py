"""flatten_atrous_conv: BatchToSpaceND(conv(SpaceToBatchND(x), filter)) => conv(x, the filter spread out with zeros)."""

from typing import Any

import numpy as np

from grappler import ir
from grappler.api.editable import load
from grappler.api.optimization import optimize
from grappler.graph.names import node_name
from grappler.graph_transforms.draft import Draft
from grappler.rules import op
from grappler.schema.dtypes import Array

_CONVOLUTIONS = ("Conv2D", "DepthwiseConv2dNative")
_ONES = (1, 1, 1, 1)


def flatten_atrous_conv(draft: Draft) -> None:
    roots, fed = [*sorted(draft.ends()), *draft.unread()], set(map(node_name, draft.inputs))
    program = load(draft.graph_def, feed=draft.inputs)
    with program.edit() as edit:
        for node in program.graph.nodes(op="BatchToSpaceND"):
            if (flat := _flattened(node, fed)) is not None:
                edit.replace(node, flat)
    draft.graph_def = optimize(program, passes=[]).to_graph_def()
    draft.keep_needed(roots)


def _flattened(to_space: ir.Node, fed: set[str]) -> Any:
    convolved, block, crops = to_space.inputs
    conv = convolved.node
    if conv.op not in _CONVOLUTIONS or (to_batch := conv.inputs[0].node).op != "SpaceToBatchND":
        return None
    x, same_block, paddings = to_batch.inputs
    form = [conv.attrs[name] for name in ("strides", "dilations", "padding", "data_format")]
    weights, rates = _constant(conv.inputs[1], fed), _constant(block, fed)
    if form != [_ONES, _ONES, b"VALID", b"NHWC"] or fed & {conv.name, to_batch.name}:
        return None
    if weights is None or rates is None or rates.shape != (2,) or rates.tolist() != _listed(same_block, fed):
        return None
    extents = (np.array(weights.shape[:2]) - 1) * rates + 1
    spread = np.zeros((*extents, *weights.shape[2:]), weights.dtype)
    spread[:: rates[0], :: rates[1]] = weights

    def convolve(image: Any, padding: str) -> Any:
        return getattr(op, conv.op)(image, spread, strides=_ONES, padding=padding)

    padded, cropped = _constant(paddings, fed), _constant(crops, fed)
    if padded is None or cropped is None or (padded < cropped).any():
        return _crop(convolve(op.Pad(x, _for_all_axes(paddings)), "VALID"), crops)
    margins = padded - cropped  # what is padded only to be cropped need not be computed
    if margins.tolist() == [[(extent - 1) // 2, extent // 2] for extent in extents]:
        return convolve(x, "SAME")
    return convolve(op.Pad(x, np.pad(margins, [(1, 1), (0, 0)])) if margins.any() else x, "VALID")


def _for_all_axes(margins: ir.Tensor) -> Any:
    """With rows of zeros for the batch and the channels."""
    return op.Pad(margins, np.array([[1, 1], [0, 0]], np.int32))


def _crop(image: Any, crops: ir.Tensor) -> Any:
    margins = op.Unpack(_for_all_axes(crops), num=2, axis=1)
    return op.Slice(image, margins[0], op.Shape(image, out_type=crops.dtype) - margins[0] - margins[1])


def _constant(tensor: ir.Tensor, fed: set[str]) -> Array | None:
    while tensor.node.op == "Identity" and tensor.node.name not in fed:
        tensor = tensor.node.inputs[0]
    return tensor.value


def _listed(tensor: ir.Tensor, fed: set[str]) -> list[Any] | None:
    return None if (value := _constant(tensor, fed)) is None else value.tolist()
