"""Ops that resize, decode or pick from images."""

from grappler.ops.dims import dim_at, with_rank
from grappler.ops.elements import as_shape
from grappler.ops.facts import Attrs, Fact
from grappler.ops.table import always_shaped, shape_rule, shaped_like_input

shaped_like_input(0, "AdjustContrastv2 AdjustHue AdjustSaturation HSVToRGB RGBToHSV")
shaped_like_input(1, "ResizeBicubicGrad ResizeBilinearGrad")
always_shaped([(None,)], "NonMaxSuppression NonMaxSuppressionV2 NonMaxSuppressionV3")


@shape_rule("ResizeArea ResizeBicubic ResizeBilinear ResizeNearestNeighbor ResizeNearestNeighborGrad")
def resize(attrs: Attrs, images: Fact, size: Fact) -> Fact:
    batch, _, _, channels = with_rank(images.shape, 4)
    return Fact((batch, *with_rank(as_shape(size), 2), channels))


@shape_rule("CropAndResize")
def crop_and_resize(attrs: Attrs, images: Fact, boxes: Fact, box_indices: Fact, size: Fact) -> Fact:
    # Empty boxes of any shape count as no boxes, so only rows of four numbers tell how many there are.
    n_boxes = boxes.shape[0] if boxes.shape is not None and boxes.shape[1:] == (4,) else None
    return Fact((n_boxes, *with_rank(as_shape(size), 2), dim_at(images.shape, 3)))


@shape_rule("DecodeJpeg DecodePng")
def decode_image(attrs: Attrs, contents: Fact) -> Fact:
    """These decode any format, but a GIF always has three channels, whatever was asked for."""
    return Fact((None, None, 3 if attrs["channels"] == 3 else None))
