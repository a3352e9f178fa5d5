"""TF Lite, also known as LiteRT, with its builtin ops only."""

from grappler.formats.model import Container
from grappler.targets.converter import Converter, End, Handover
from grappler.targets.table import Target


def array_name(end: End) -> str:
    return end.tensor.removesuffix(":0")


def _command(model: Handover) -> list[str]:
    if model.signature:
        source = [
            f"--saved_model_dir={model.path}",
            f"--saved_model_signature_key={model.signature}",
            f"--saved_model_tag_set={','.join(model.tags)}",
        ]
    else:
        inputs, outputs = (",".join(map(array_name, side)) for side in (model.inputs, model.outputs))
        source = [f"--graph_def_file={model.path}", f"--input_arrays={inputs}", f"--output_arrays={outputs}"]
        source.insert(0, "--enable_v1_converter")
    return ["tflite_convert", *source, f"--output_file={model.beside('.tflite')}"]


TARGET = Target(
    Container.GRAPH_DEF,
    converter=Converter("tflite", _command, reads_folders=True),
)
