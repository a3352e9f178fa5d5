"""ONNX Runtime, by way of tf2onnx."""

from grappler.formats.model import Container
from grappler.targets.converter import Converter, Handover
from grappler.targets.lowerings import functions
from grappler.targets.table import Target

OPSET = 17


def arguments(model: Handover, output: str) -> list[str]:
    if model.signature:
        source = [f"--saved-model={model.path}", f"--signature_def={model.signature}", f"--tag={','.join(model.tags)}"]
    else:
        inputs, outputs = (",".join(end.tensor for end in side) for side in (model.inputs, model.outputs))
        source = [f"--graphdef={model.path}", f"--inputs={inputs}", f"--outputs={outputs}"]
    return [*source, f"--opset={OPSET}", f"--output={output}"]


def _command(model: Handover) -> list[str]:
    return ["python", "-m", "tf2onnx.convert", *arguments(model, model.beside(".onnx"))]


TARGET = Target(
    Container.GRAPH_DEF,
    passes=(functions.ERFC,),
    converter=Converter("onnx", _command, reads_folders=True),
)
