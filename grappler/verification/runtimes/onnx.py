"""tf2onnx, by the command that we print, and ONNX Runtime."""

import sys
from pathlib import Path
from unittest.mock import patch

import onnxruntime
import tf2onnx.convert

from grappler.schema.dtypes import Array
from grappler.targets.converter import Handover
from grappler.targets.onnx import arguments
from grappler.verification.runtimes.table import Run


def load(model: Handover, scratch: Path) -> Run:
    onnxruntime.disable_telemetry_events()
    converted = str(scratch / "model.onnx")
    with patch.object(sys, "argv", ["tf2onnx", *arguments(model, converted)]):
        tf2onnx.convert.main()
    session = onnxruntime.InferenceSession(converted, providers=["CPUExecutionProvider"])
    inputs, outputs = (
        [end.key if model.signature else end.tensor for end in side] for side in (model.inputs, model.outputs)
    )
    read = {slot.name for slot in (*session.get_inputs(), *session.get_overridable_initializers())}

    def run(values: list[Array]) -> list[Array]:
        return session.run(outputs, {name: value for name, value in zip(inputs, values, strict=True) if name in read})

    return run
