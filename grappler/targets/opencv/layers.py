"""Dense layers, convolutions, softmaxes and reductions, in the forms that OpenCV reads correctly."""

from typing import Any

import numpy as np

from grappler.rewrite.conditions import computed
from grappler.rewrite.expressions import Expression
from grappler.rewrite.language import RESULT, Decline, RuleSet, any_of, constants, dtype, op, rank, tensors
from grappler.rewrite.rule_set import Answer
from grappler.rewrite.runner import RulePass
from grappler.rewrite.values import PlainShape
from grappler.rewrite.views import Node
from grappler.schema.dtypes import FLOAT, Array

RULES, LAST_RULES = RuleSet("opencv_layers"), RuleSet("opencv_idioms")
PASS, LAST_PASS = RulePass(RULES), RulePass(LAST_RULES)

OPEN_SHAPE = Decline("a size other than the batch is unknown (see --shape)")
_ONES = (1, 1, 1, 1)

x, sizes, flat, strides, padding, dilations, keeps = tensors("x sizes flat strides padding dilations keeps")
w, axes, repeats = constants("w axes repeats")
is_float = dtype(x, FLOAT) & computed(x)


def constant_sizes(shape: PlainShape) -> list[int] | None:
    """As the target of a Reshape, if only the batch is unknown."""
    return [size or -1 for size in shape] if shape and all(shape[1:]) and shape[0] != 0 else None


RULES.add(
    "transpose_weights", op.MatMul(x, w, transpose_b=True), op.MatMul(x, op.Transpose(w, [1, 0]), transpose_b=False)
)


@RULES.rule(
    any_of(
        *(product(x, w, adj_x=False, adj_y=False) for product in (op.BatchMatMul, op.BatchMatMulV2, op.BatchMatMulV3))
    ),
    where=is_float & dtype(w, FLOAT) & dtype(RESULT, FLOAT) & rank(w, 2),
    exact=False,
)
def flatten_product(x_shape: PlainShape, w_shape: PlainShape, result_shape: PlainShape) -> Answer:
    assert w_shape is not None
    if len(x_shape or ()) == 4:
        return _pointwise(w_shape)
    if not (target := constant_sizes(result_shape)) or not w_shape[0]:
        return OPEN_SHAPE
    return op.Reshape(op.MatMul(op.Reshape(x, [-1, w_shape[0]]), w), target)


@RULES.rule(
    op.Reshape(op.MatMul(op.Reshape(x, flat), w, transpose_a=False, transpose_b=False), sizes),
    where=is_float & rank(x, 4),
    exact=False,
)
def convolve_instead(x_shape: PlainShape, w_shape: PlainShape, result_shape: PlainShape) -> Answer:
    """A dense layer on an image, which then stays an image."""
    assert x_shape is not None
    is_dense = all(x_shape[1:]) and w_shape and result_shape == (*x_shape[:3], w_shape[-1]) and x_shape[3] == w_shape[0]
    return _pointwise(w_shape) if is_dense else None


def _pointwise(w_shape: Any) -> Expression:
    return op.Conv2D(x, op.Reshape(w, [1, 1, *w_shape]), strides=_ONES, padding="VALID")


@RULES.rule(op.Conv2D(x, w, strides=_ONES, padding=padding, dilations=dilations, data_format="NHWC"), exact=False)
def dilate_by_blocks(x_shape: PlainShape, w_shape: PlainShape, padding: bytes, dilations: tuple[int, ...]) -> Answer:
    """It ignores the attribute, and knows an atrous convolution by its SpaceToBatchND."""
    if set(dilations) == {1} or len(dilations) != 4 or padding == b"EXPLICIT" or len(w_shape or ()) != 4:
        return None
    if not (x_shape and w_shape and len(x_shape) == 4 and all(x_shape[1:3])):
        return OPEN_SHAPE
    rates = np.array(dilations[1:3], np.int32)
    margins = (np.array(w_shape[:2], np.int32) - 1) * rates * (padding == b"SAME")
    excess = -(np.array(x_shape[1:3], np.int32) + margins) % rates  # to fill the last block
    blocks = op.SpaceToBatchND(x, rates, np.stack([margins // 2, margins - margins // 2 + excess], 1))
    convolved = op.Conv2D(blocks, w, strides=_ONES, padding="VALID", dilations=_ONES, data_format="NHWC")
    return op.BatchToSpaceND(convolved, rates, np.stack([0 * excess, excess], 1))


@RULES.rule(op.Softmax(x), where=is_float & rank(x, 4))
def flatten_softmax(x_shape: PlainShape) -> Answer:
    """It would take the last axis of its own order, which is the width."""
    if not (target := constant_sizes(x_shape)):
        return OPEN_SHAPE
    return op.Reshape(op.Softmax(op.Reshape(x, [-1, target[3]])), target)


@RULES.rule(op.Tile(x, repeats), where=is_float & rank(x, 5))
def resize_instead(repeats: Array, x_shape: PlainShape, result_shape: PlainShape) -> Answer:
    """Keras 3 upsamples an image by tiling a new axis after its height, and then one after its width."""
    repeated = [axis for axis, n in enumerate(repeats.ravel().tolist()) if n != 1]
    if x_shape is None or repeated not in ([2], [3]) or x_shape[axis := repeated[0]] != 1:
        return None
    if not ((image := constant_sizes(x_shape)) and (target := constant_sizes(result_shape))):
        return OPEN_SHAPE
    del image[axis]
    larger = [size * target[axis] if place == axis - 1 else size for place, size in enumerate(image)]
    return op.Reshape(op.ResizeNearestNeighbor(op.Reshape(x, image), larger[1:3], half_pixel_centers=True), target)


def _reduction_rules(name: str) -> None:
    reduce = getattr(op, name)

    @RULES.rule(
        reduce(x, axes, keep_dims=keeps), name="reduce_an_image", where=is_float & rank(x, 2, 3, 4), exact=False
    )
    def _reduce(axes: Array, keeps: bool, x_shape: PlainShape, result_shape: PlainShape) -> Answer:
        """It reduces images only: over one axis, or over height and width, and counted from the front."""
        assert x_shape is not None
        if not all(-len(x_shape) <= axis < len(x_shape) for axis in axes.flat):
            return None
        listed = sorted({int(axis) % len(x_shape) for axis in axes.flat})
        if not listed or 0 in listed:
            return None
        if len(x_shape) == 4 and (len(listed) == 1 or listed == [1, 2]):
            return (
                None
                if axes.ravel().tolist() == listed and axes.dtype == np.int32
                else reduce(x, listed, keep_dims=keeps)
            )
        if not ((before := constant_sizes(x_shape)) and (after := constant_sizes(result_shape))):
            return OPEN_SHAPE
        image = op.Reshape(x, [*before, 1, 1][:4])
        for axis in listed:
            image = reduce(image, [axis], keep_dims=True)
        return op.Reshape(image, after)


for _name in ("Mean", "Sum", "Max"):
    _reduction_rules(_name)


@LAST_RULES.visit(op.Conv2DBackpropInput)
def size_as_keras_did(node: Node) -> Answer:
    """With an unknown batch it knows a transposed convolution only by the nodes with which Keras 2 computed its size.

    It overwrites one of their constants and removes the rest, so each convolution needs nodes of its own.
    """
    (target, weights, image), attrs = node.inputs, node.attrs
    if target.value is not None or is_sized_as_by_keras(node) or attrs["data_format"] != b"NHWC":
        return None
    before, window, after = image.shape, weights.shape, node.outputs[0].shape
    if not (before and window and after and len(before) == len(window) == len(after) == len(attrs["strides"]) == 4):
        return None
    shape = op.Shape(image)
    batch, *lengths = (op.StridedSlice(shape, [axis], [axis + 1], [1], shrink_axis_mask=1) for axis in range(3))
    for axis, length in enumerate(lengths):
        stride, size, reach = attrs["strides"][axis + 1], before[axis + 1], window[axis]
        if size is None or reach is None:
            return OPEN_SHAPE
        margin = reach - stride if attrs["padding"] == b"VALID" else 0
        if attrs["padding"] == b"EXPLICIT" or after[axis + 1] != size * stride + margin:
            return Decline("its output is padded (see --shape)")
        lengths[axis] = length * stride + margin if attrs["padding"] == b"VALID" else length * stride
    geometry = {name: attrs[name] for name in ("strides", "padding", "dilations")}
    return op.Conv2DBackpropInput(op.Pack([batch, *lengths, window[2]]), weights, image, **geometry)


def is_sized_as_by_keras(node: Node) -> bool:
    """And by nodes that serve nothing else."""
    pack = node.inputs[0].node
    last = "Mul" if node.attrs["padding"] == b"SAME" else "Add"
    if pack.op != "Pack" or [part.node.op.removesuffix("V2") for part in pack.inputs] != [
        "StridedSlice",
        last,
        last,
        "Const",
    ]:
        return False
    width = pack.inputs[2] if last == "Mul" else pack.inputs[2].node.inputs[0]
    cut = width.node.inputs[0].node if width.node.op == "Mul" else None
    return cut is not None and cut.op == "StridedSlice" and len(cut.inputs[1].consumers) == 1
