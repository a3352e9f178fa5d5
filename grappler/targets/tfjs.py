"""TensorFlow.js, by way of its converter."""

from collections.abc import Iterator

from grappler.formats.model import Container
from grappler.ops.traits import op_set
from grappler.passes.table import passes_named
from grappler.rewrite.views import Node
from grappler.targets.converter import Converter, Handover, Obstacle
from grappler.targets.lowerings import functions
from grappler.targets.lowerings.convolutions import GROUPS, count_groups
from grappler.targets.lowerings.einsum import EINSUM
from grappler.targets.lowerings.layer_norm import LAYER_NORM
from grappler.targets.table import Target

_PICKY_OPS = op_set("Conv2D Conv2DBackpropInput FusedBatchNorm FusedBatchNormV2 FusedBatchNormV3")


def command(model: Handover, folder: str | None = None) -> list[str]:
    outputs = ",".join(dict.fromkeys(end.node for end in model.outputs))
    source = ["--input_format=tf_frozen_model", f"--output_node_names={outputs}", model.path]
    return ["tensorflowjs_converter", *source, folder or model.beside("_web")]


def _objections(node: Node) -> Iterator[Obstacle]:
    if node.op == "Conv2D" and (count_groups(node.attrs, node.inputs[0].shape, node.inputs[1].shape) or 1) > 1:
        yield Obstacle(node, "it has no convolution in groups")
    if node.op == "Conv2DBackpropInput" and set(node.attrs["dilations"]) != {1}:
        yield Obstacle(node, "it ignores the dilation of a transposed convolution")
    if node.op.startswith("FusedBatchNorm") and node.attrs["is_training"]:
        yield Obstacle(node, "its batch norm has no training mode")


_CONVERTER = Converter("tfjs", command, _objections, _PICKY_OPS)

TARGET = Target(
    Container.GRAPH_DEF,
    passes=(functions.ERFC, EINSUM, LAYER_NORM, GROUPS),
    last_passes=passes_named("remap"),
    converter=_CONVERTER,
)
