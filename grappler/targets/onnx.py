"""ONNX Runtime, by way of tf2onnx."""

from grappler.formats.model import Container
from grappler.targets.converter import Converter, Handover
from grappler.targets.lowerings import functions
from grappler.targets.table import Target

OPSET = 17


def _command(model: Handover) -> list[str]:
    inputs, outputs = (",".join(end.tensor for end in side) for side in (model.inputs, model.outputs))
    return [
        *("python", "-m", "tf2onnx.convert", f"--graphdef={model.path}", f"--inputs={inputs}", f"--outputs={outputs}"),
        *(f"--opset={OPSET}", f"--output={model.beside('.onnx')}"),
    ]


TARGET = Target(Container.GRAPH_DEF, passes=(functions.ERFC,), converter=Converter("onnx", _command))
