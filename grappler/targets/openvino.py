"""OpenVINO, by way of its own converter."""

from grappler.formats.model import Container
from grappler.targets.converter import Converter, Handover
from grappler.targets.table import Target


def _command(model: Handover) -> list[str]:
    outputs = [] if model.signature else [f"--output={','.join(end.tensor for end in model.outputs)}"]
    return ["ovc", model.path, *outputs, "--compress_to_fp16=False", f"--output_model={model.beside('.xml')}"]


TARGET = Target(
    Container.GRAPH_DEF,
    converter=Converter("openvino", _command, reads_folders=True),
)
