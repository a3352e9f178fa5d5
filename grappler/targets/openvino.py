"""OpenVINO, by way of its own converter."""

from collections.abc import Iterator

from grappler.formats.model import Container
from grappler.ops.groups import ASSIGNS, DECREMENTS
from grappler.ops.traits import op_set
from grappler.rewrite.views import Node
from grappler.targets.converter import Converter, Handover, Obstacle
from grappler.targets.lowerings import common
from grappler.targets.lowerings.constant_outputs import compute_constant_outputs
from grappler.targets.lowerings.default_inputs import require_inputs
from grappler.targets.lowerings.list_shapes import ListShapes
from grappler.targets.lowerings.list_uses import has_fixed_length
from grappler.targets.table import Target


def _command(model: Handover) -> list[str]:
    outputs = [] if model.signature else [f"--output={','.join(end.tensor for end in model.outputs)}"]
    return ["ovc", model.path, *outputs, "--compress_to_fp16=False", f"--output_model={model.beside('.xml')}"]


def _objections(node: Node) -> Iterator[Obstacle]:
    if node.op == "LRN":
        yield Obstacle(node, "it gets the op wrong at some radii", "--shape")
    else:
        yield Obstacle(node, "it forgets what was written when the run ends", "--state-as-io")


_CONVERTER = Converter(
    "openvino",
    _command,
    _objections,
    ASSIGNS | DECREMENTS | op_set("AssignAdd AssignAddVariableOp LRN"),
    misread_ops=op_set("LRN ScatterNd"),  # at some radii; and where updates for one place add up
    reads_folders=True,
    reads_text=True,
    takes_list=has_fixed_length,
)

TARGET = Target(
    Container.GRAPH_DEF,
    passes=(*common.passes_for(_CONVERTER), ListShapes()),
    fallbacks=common.fallbacks_for(_CONVERTER),
    last_steps=(compute_constant_outputs, require_inputs),
    converter=_CONVERTER,
)
