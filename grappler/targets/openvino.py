"""OpenVINO, by way of its own converter."""

from grappler.formats.model import Container
from grappler.targets.converter import Converter, Handover
from grappler.targets.lowerings import common
from grappler.targets.lowerings.list_shapes import ListShapes
from grappler.targets.lowerings.list_uses import has_fixed_length
from grappler.targets.table import Target


def _command(model: Handover) -> list[str]:
    outputs = [] if model.signature else [f"--output={','.join(end.tensor for end in model.outputs)}"]
    return ["ovc", model.path, *outputs, "--compress_to_fp16=False", f"--output_model={model.beside('.xml')}"]


_CONVERTER = Converter("openvino", _command, reads_folders=True, takes_list=has_fixed_length)

TARGET = Target(
    Container.GRAPH_DEF,
    passes=(*common.passes_for(_CONVERTER), ListShapes()),
    fallbacks=common.fallbacks_for(_CONVERTER),
    converter=_CONVERTER,
)
