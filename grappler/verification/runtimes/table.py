"""The runtimes that --verify can try a model in, by the name of their target, which is also that of their extra."""

import importlib
import importlib.util
import os
import shutil
from collections.abc import Callable
from pathlib import Path
from typing import NamedTuple, TypeAlias

from grappler.schema.dtypes import Array
from grappler.targets.converter import Handover

Run: TypeAlias = Callable[[list[Array]], list[Array]]  # in the order of the Handover's inputs and outputs

# Without these, ONNX Runtime and OpenVINO send usage statistics, even on import. An older OpenVINO heeds only CI.
NO_STATISTICS = {"ORT_DISABLE_TELEMETRY": "1", "OPENVINO_TELEMETRY_OPTOUT": "1", "CI": "true"}


class Runtime(NamedTuple):
    title: str
    packages: tuple[str, ...]  # as they are imported
    programs: tuple[str, ...] = ()
    node_modules: tuple[str, ...] = ()

    @property
    def lacking(self) -> list[str]:
        folders = [Path(folder) for folder in os.environ.get("NODE_PATH", "").split(os.pathsep) if folder]
        return [
            *(package for package in self.packages if importlib.util.find_spec(package) is None),
            *(program for program in self.programs if shutil.which(program) is None),
            *(f"{name} on NODE_PATH" for name in self.node_modules if not any((f / name).is_dir() for f in folders)),
        ]


RUNTIMES = {  # each is also a module here, which defines `load(model: Handover, scratch: Path) -> Run`
    "tflite": Runtime("TF Lite", ("ai_edge_litert",)),
    "onnx": Runtime("ONNX Runtime", ("tf2onnx", "onnxruntime")),
    "openvino": Runtime("OpenVINO", ("openvino",)),
    "opencv": Runtime("OpenCV", ("cv2",)),
    "tfjs": Runtime("TensorFlow.js", (), ("tensorflowjs_converter", "node"), ("@tensorflow/tfjs",)),
}


def load_in(name: str, model: Handover, scratch: Path) -> Run:
    """Converts the model in this process, with an empty folder for its files. Raises whatever the converter does."""
    return importlib.import_module(f"grappler.verification.runtimes.{name}").load(model, scratch)
