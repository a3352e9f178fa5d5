"""ONNX Runtime, by way of tf2onnx."""

from collections.abc import Iterator

from grappler.formats.model import Container
from grappler.ops.traits import op_set
from grappler.rewrite.views import Node
from grappler.targets.converter import Converter, Handover, Obstacle
from grappler.targets.loops.anatomy import Loop
from grappler.targets.lowerings import common
from grappler.targets.lowerings.branch_constants import BranchConstants
from grappler.targets.lowerings.list_shapes import ListShapes
from grappler.targets.lowerings.list_uses import has_inner_lists, is_scanned
from grappler.targets.lowerings.own_functions import separate_functions
from grappler.targets.lowerings.selects import SELECTS
from grappler.targets.table import Target

OPSET = 17

_MISREAD_OPS = frozenset(
    {
        *("FloorDiv", "FloorMod"),  # round negative integers towards zero
        "MatrixDiagV3",  # loses a batch of one
        "OneHot",  # counts a negative id from the end
        "ResizeArea",  # takes the nearest pixel
        "ResizeBicubic",  # may come out in a layout that ONNX Runtime refuses
        "ScatterNd",  # keeps one of the updates for a place, and not their sum
    }
)


def arguments(model: Handover, output: str) -> list[str]:
    if model.signature:
        source = [f"--saved-model={model.path}", f"--signature_def={model.signature}", f"--tag={','.join(model.tags)}"]
    else:
        inputs, outputs = (",".join(end.tensor for end in side) for side in (model.inputs, model.outputs))
        source = [f"--graphdef={model.path}", f"--inputs={inputs}", f"--outputs={outputs}"]
    return [*source, f"--opset={OPSET}", f"--output={output}"]


def _command(model: Handover) -> list[str]:
    return ["python", "-m", "tf2onnx.convert", *arguments(model, model.beside(".onnx"))]


def _takes_list(loop: Loop, variable: int) -> bool:
    return is_scanned(loop, variable) and not has_inner_lists(loop)


def _objections(resize: Node) -> Iterator[Obstacle]:
    yield Obstacle(resize, "it takes the nearest pixel instead", "--shape")


_CONVERTER = Converter(
    "onnx",
    _command,
    _objections,
    op_set("ResizeArea"),
    misread_ops=_MISREAD_OPS,
    reads_folders=True,
    takes_list=_takes_list,
)

TARGET = Target(
    Container.GRAPH_DEF,
    # tf2onnx loses the shapes inside an If, and reads Switches well.
    passes=(*common.passes_for(_CONVERTER, prefers_ifs=False), ListShapes()),
    fallbacks=common.fallbacks_for(_CONVERTER),
    last_passes=(SELECTS, BranchConstants()),
    last_steps=(separate_functions,),
    converter=_CONVERTER,
)
