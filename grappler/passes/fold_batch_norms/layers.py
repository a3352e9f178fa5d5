"""The ops that are linear in a constant filter, and where their channels lie."""

import math
from typing import NamedTuple

from grappler.graph.core import Edit
from grappler.ops.groups import CHANNELS_FIRST
from grappler.ops.traits import op_set
from grappler.schema import dtypes
from grappler.schema.dtypes import Array

FILTER_SLOT = 1
TRANSPOSED_CONVOLUTIONS = op_set("Conv2DBackpropInput Conv3DBackpropInputV2")
# These only move the elements of a channel about: after a Conv1D, and after a dilated convolution.
VIEWS = op_set("Squeeze BatchToSpaceND")

# The rank of the filter and the output alike, and the filter's axes that make up the output's channels.
_GEOMETRY = {
    "Conv2D": (4, (3,)),
    "Conv3D": (5, (4,)),
    "DepthwiseConv2dNative": (4, (2, 3)),
    "Conv2DBackpropInput": (4, (2,)),
    "Conv3DBackpropInputV2": (5, (3,)),
    "MatMul": (2, (1,)),
}
LINEAR_OPS = frozenset(_GEOMETRY)


class Layer(NamedTuple):
    node: int
    filter: Array
    filter_axes: tuple[int, ...]
    n_channels: int
    output: int  # the node, or the last view of it
    rank: int  # of the output
    channel_axis: int  # of the output: 1 or the last

    def along_filter(self, per_channel: Array) -> Array:
        """Shaped to broadcast against the filter."""
        sizes = [size if axis in self.filter_axes else 1 for axis, size in enumerate(self.filter.shape)]
        return per_channel.reshape(sizes)


def find_layer(edit: Edit, node: int) -> Layer | None:
    """None unless the filter is a constant. One behind a quantization marker is not, and so keeps its range."""
    if not edit.is_rewritable(node):
        return None
    attrs, (rank, filter_axes) = edit.attrs(node), _GEOMETRY[edit.op(node)]
    channels_first = CHANNELS_FIRST.get(attrs.get("data_format", b"NHWC"))
    source = edit.input(node, FILTER_SLOT)
    if channels_first is None or attrs["T"] not in dtypes.FLOATS or edit.dtype(source) != attrs["T"]:
        return None
    weights = edit.constant(source)
    if weights is None or weights.ndim != rank or not weights.size:
        return None
    filter_axes = (0,) if attrs.get("transpose_b") else filter_axes
    n_channels = math.prod([weights.shape[axis] for axis in filter_axes])
    layer = Layer(node, weights, filter_axes, n_channels, node, rank, 1 if channels_first else rank - 1)
    while (viewed := _through_view(edit, layer)) is not None:
        layer = viewed
    return layer


def fuses_badly(edit: Edit, layer: Layer) -> bool:
    """Without oneDNN, the kernel that TensorFlow makes of a layer and its BiasAdd does not suit all layers.

    It fails for a convolution with groups, and is several times slower for one row and transposed weights.
    """
    if edit.attrs(layer.node).get("transpose_b"):
        return True
    shape = edit.shape(edit.input(layer.node, 0)) if edit.op(layer.node) == "Conv2D" else None
    if shape is None or len(shape) != layer.filter.ndim:
        return False
    n_channels = shape[1 if CHANNELS_FIRST[edit.attrs(layer.node)["data_format"]] else -1]
    return isinstance(n_channels, int) and n_channels != layer.filter.shape[2]


def _through_view(edit: Edit, layer: Layer) -> Layer | None:
    if not edit.is_private(layer.output):
        return None
    [(view, slot, _)] = edit.consumers(layer.output)
    if slot != 0 or edit.op(view) not in VIEWS or not edit.is_rewritable(view):
        return None
    if edit.op(view) == "BatchToSpaceND":
        block = edit.constant(edit.input(view, 1))
        return layer._replace(output=view) if block is not None and block.size < layer.channel_axis else None
    axes = {axis % layer.rank for axis in edit.attrs(view)["squeeze_dims"]}
    if not axes or axes & {0, layer.channel_axis}:  # with none named, any axis may go
        return None
    rank = layer.rank - len(axes)
    return layer._replace(output=view, rank=rank, channel_axis=min(layer.channel_axis, rank - 1))
