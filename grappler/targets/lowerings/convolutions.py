"""Grouped convolutions, as depthwise or plain ones. More runtimes have those, and TensorFlow has faster kernels."""

from grappler.ops.dims import is_known
from grappler.ops.facts import Attrs, Shape
from grappler.rewrite.language import Decline, RuleSet, op
from grappler.rewrite.rule_set import Answer
from grappler.rewrite.runner import RulePass
from grappler.rewrite.views import Node

MAX_SPLIT_GROUPS = 32  # each takes a kernel's start

DEPTHWISE = RuleSet("depthwise")


def count_groups(attrs: Attrs, image: Shape, weights: Shape) -> int | None:
    """Of a Conv2D with its channels last, as TensorFlow's own CPU kernels want them."""
    if attrs["data_format"] != b"NHWC" or image is None or weights is None or not len(image) == len(weights) == 4:
        return None
    n_inputs, n_per_group, n_outputs = image[3], weights[2], weights[3]
    if not (isinstance(n_inputs, int) and isinstance(n_per_group, int) and isinstance(n_outputs, int)):
        return None
    n_groups, n_left = divmod(n_inputs, n_per_group) if n_per_group else (0, 0)
    return n_groups if n_groups and not n_left and not n_outputs % n_groups else None


def depthwise_stride(attrs: Attrs, image: Shape, weights: Shape) -> int | Decline:
    """The depthwise kernel has one stride for both directions, and no dilation."""
    assert image is not None
    if not is_known(weights) or set(attrs["dilations"]) != {1} or len(attrs["strides"]) != 4:
        return Decline("it is dilated, or the size of its filter is unknown")
    first, down, across, last = attrs["strides"]
    is_one_row = image[1] == 1 and attrs["padding"] != b"EXPLICIT"  # as for a Conv1D: no step down is ever taken
    return int(across) if first == last == 1 and (down == across or is_one_row) else Decline("its two strides differ")


@DEPTHWISE.visit(op.Conv2D)
def make_depthwise(node: Node) -> Answer:
    """With a group for each channel."""
    (image, weights), attrs = node.inputs, node.attrs
    n_groups, sizes = count_groups(attrs, image.shape, weights.shape), weights.shape
    if n_groups in (None, 1) or sizes is None or sizes[2] != 1:
        return None
    if isinstance(stride := depthwise_stride(attrs, image.shape, sizes), Decline):
        return stride
    explicit = {"explicit_paddings": attrs["explicit_paddings"]} if attrs["explicit_paddings"] else {}
    by_channel = op.Reshape(weights, [*sizes[:2], n_groups, -1])
    return op.DepthwiseConv2dNative(
        image, by_channel, strides=(1, stride, stride, 1), padding=attrs["padding"], **explicit
    )


def split_groups(node: Node) -> Answer:
    """Conv2D takes groups as well, but without oneDNN it fails once TensorFlow has fused it with a BiasAdd."""
    (image, weights), attrs = node.inputs, node.attrs
    if not 1 < (n_groups := count_groups(attrs, image.shape, weights.shape) or 0) <= MAX_SPLIT_GROUPS:
        return None
    images, filters = (op.Split(3, whole, num_split=n_groups) for whole in (image, weights))
    geometry = {name: attrs[name] for name in ("strides", "padding", "explicit_paddings", "dilations") if attrs[name]}
    return op.ConcatV2([op.Conv2D(images[group], filters[group], **geometry) for group in range(n_groups)], 3)


_GROUPS = RuleSet("lower_groups")
_GROUPS.visit(op.Conv2D, priority=1)(make_depthwise)
_GROUPS.visit(op.Conv2D)(split_groups)
GROUPS = RulePass(_GROUPS)
