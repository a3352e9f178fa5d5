"""OpenVINO's converter, and its CPU plugin in float32."""

from pathlib import Path

import openvino

from grappler.schema.dtypes import Array
from grappler.targets.converter import Handover
from grappler.verification.runtimes.table import Run


def load(model: Handover, scratch: Path) -> Run:
    inputs, outputs = (
        [end.key if model.signature else end.tensor for end in side] for side in (model.inputs, model.outputs)
    )
    converted = openvino.convert_model(model.path, output=None if model.signature else outputs)
    compiled = openvino.Core().compile_model(converted, "CPU", {"INFERENCE_PRECISION_HINT": "f32"})
    read = {name for slot in compiled.inputs for name in slot.get_names()}

    # An output that is just an input has that one's name, and its own only as that of its node.
    positions = {
        name: position
        for position, result in enumerate(converted.outputs)
        for name in (result.get_node().get_friendly_name(), *result.get_names())
    }

    def run(values: list[Array]) -> list[Array]:
        answers = compiled({name: value for name, value in zip(inputs, values, strict=True) if name in read})
        return [answers[positions[name]] for name in outputs]

    return run
