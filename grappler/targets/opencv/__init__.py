"""OpenCV's dnn module, which reads a frozen file itself.

It has layers rather than ops. It holds each tensor of rank 4 with its channels first, and guesses which tensors those
are. What it does not understand it often computes otherwise, with no error, so its objections are many.
"""

from grappler.formats.model import Container
from grappler.targets.converter import Converter, Handover
from grappler.targets.lowerings import common
from grappler.targets.lowerings.defaults import write_defaults
from grappler.targets.lowerings.einsum import EINSUM
from grappler.targets.lowerings.layer_norm import LAYER_NORM
from grappler.targets.opencv import elementwise, fences, layers, slices
from grappler.targets.opencv.constants import encode_constants
from grappler.targets.opencv.objections import PICKY_OPS, objections
from grappler.targets.table import Target

_LOAD = "import sys, cv2; print(*cv2.dnn.readNetFromTensorflow(sys.argv[1]).getUnconnectedOutLayersNames())"


def _command(model: Handover) -> list[str]:
    """There is nothing to convert, so this loads the file and prints the names of its outputs."""
    return ["python", "-c", _LOAD, model.path]


_CONVERTER = Converter("opencv", _command, objections, PICKY_OPS)
_COMMON = common.passes_for(_CONVERTER, prefers_ifs=False)  # it runs a branch in neither form

TARGET = Target(
    Container.GRAPH_DEF,
    passes=(*_COMMON, EINSUM, LAYER_NORM, elementwise.PASS, layers.PASS, slices.PASS),
    last_passes=(fences.NamedOutputs(), fences.OwnBlocks(), fences.PASS, fences.ScaledShifts(), layers.LAST_PASS),
    last_steps=(write_defaults, encode_constants),
    converter=_CONVERTER,
)
