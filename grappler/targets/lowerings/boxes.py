"""The ops of object detection, spelled with more common ones."""

from typing import NamedTuple

import numpy as np

from grappler.rewrite.expressions import Expression
from grappler.rewrite.language import Decline, op
from grappler.rewrite.rule_set import Answer
from grappler.rewrite.views import Node
from grappler.targets.lowerings.spellings import Spellings, size_of

BOXES = Spellings()


@BOXES.of("NonMaxSuppressionV2 NonMaxSuppressionV3")
def _suppression(node: Node) -> Answer:
    boxes, scores, n_most, overlap, *least_score = node.inputs
    least = least_score[0] if least_score else np.finfo(np.float32).min
    operands = op.Reshape(boxes, [-1, 4]), op.Reshape(scores, [-1])  # TF Lite needs their ranks
    padded = op.NonMaxSuppressionV4(*operands, n_most, overlap, least, pad_to_max_output_size=True)
    return op.Slice(padded[0], [0], op.Reshape(padded[1], [1]))


class _Samples(NamedTuple):
    """Along one axis of the image, for each box."""

    before: Expression  # the pixel
    after: Expression
    share: Expression  # of the pixel after
    is_inside: Expression


def _sample(low: Expression, high: Expression, n_pixels: Expression, n_samples: int, shape: list[int]) -> _Samples:
    last = op.Cast(n_pixels - 1, DstT="float32")
    if n_samples > 1:
        places = low * last + np.arange(n_samples, dtype=np.float32) * ((high - low) * last / (n_samples - 1))
    else:
        places = 0.5 * (low + high) * last
    places = op.Reshape(places, shape)
    clipped = op.Minimum(op.Maximum(places, 0), last)
    before, after = op.Floor(clipped), op.Ceil(clipped)
    pixels = op.Cast(before, DstT="int32"), op.Cast(after, DstT="int32")
    return _Samples(*pixels, op.ExpandDims(clipped - before, 3), op.ExpandDims(op.Equal(places, clipped), 3))


@BOXES.of("CropAndResize")
def _crop_and_resize(node: Node) -> Answer:
    images, boxes, image_of_box, size = node.inputs
    if size.value is None or size.value.shape != (2,) or size.value.min() < 1 or node.attrs["method"] != b"bilinear":
        return Decline("its size is no constant, or it is not bilinear")
    n_rows, n_columns = size.value.tolist()
    height, width, depth = (size_of(images, axis) for axis in (1, 2, 3))
    top, left, bottom, right = (op.GatherV2(boxes, [side], 1) for side in range(4))
    y = _sample(top, bottom, height, n_rows, [-1, n_rows, 1])
    x = _sample(left, right, width, n_columns, [-1, 1, n_columns])
    pixels = op.Reshape(op.Cast(images, DstT="float32"), op.Pack([-1, depth]))
    first_row = op.Reshape(image_of_box, [-1, 1, 1]) * height

    def along_row(row: Expression) -> Expression:
        start = (first_row + row) * width
        before, after = op.GatherV2(pixels, start + x.before, 0), op.GatherV2(pixels, start + x.after, 0)
        return before + (after - before) * x.share

    upper, lower = along_row(y.before), along_row(y.after)
    is_inside = op.LogicalAnd(y.is_inside, x.is_inside)
    return op.SelectV2(is_inside, upper + (lower - upper) * y.share, node.attrs["extrapolation_value"])
