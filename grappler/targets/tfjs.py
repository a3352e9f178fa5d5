"""TensorFlow.js, by way of its converter."""

from collections.abc import Iterator

from grappler.formats.model import Container
from grappler.ops.traits import op_set
from grappler.passes.table import passes_named
from grappler.rewrite.language import RuleSet, op
from grappler.rewrite.rule_set import Answer
from grappler.rewrite.runner import RulePass
from grappler.rewrite.views import Node
from grappler.targets.converter import Converter, Handover, Obstacle
from grappler.targets.loops.anatomy import Loop
from grappler.targets.lowerings import common
from grappler.targets.lowerings.constant_names import set_constants_apart
from grappler.targets.lowerings.convolutions import GROUPS, count_groups
from grappler.targets.lowerings.einsum import EINSUM
from grappler.targets.lowerings.layer_norm import LAYER_NORM
from grappler.targets.lowerings.list_shapes import ListShapes
from grappler.targets.lowerings.list_uses import is_scanned, sole_write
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


def _takes_list(loop: Loop, variable: int) -> bool:
    """After each step it frees all but the step's results, even a tensor that is in a list by then."""
    write = sole_write(loop, variable)
    return is_scanned(loop, variable) and (write is None or write.inputs[2] in loop.results)


_RULES = RuleSet("lower_select")


@_RULES.visit(op.Select)
def broadcast_over_rows(node: Node) -> Answer:
    """A vector of flags picks whole rows, where TensorFlow.js would have it pick columns."""
    flags, x, y = node.inputs
    shape = y.shape if x.shape is None else x.shape
    if (flags.shape is not None and len(flags.shape) != 1) or (shape is not None and len(shape) < 2):
        return None
    ones = op.Fill(op.Reshape(op.Rank(x) - op.Rank(flags), [1]), 1)
    return op.SelectV2(op.Reshape(flags, op.ConcatV2([op.Shape(flags), ones], 0)), x, y)


_CONVERTER = Converter("tfjs", command, _objections, _PICKY_OPS, takes_list=_takes_list)

TARGET = Target(
    Container.GRAPH_DEF,
    passes=(*common.passes_for(_CONVERTER), EINSUM, LAYER_NORM, GROUPS, RulePass(_RULES), ListShapes()),
    fallbacks=common.fallbacks_for(_CONVERTER),
    last_passes=passes_named("remap"),
    last_steps=(set_constants_apart,),
    converter=_CONVERTER,
)
