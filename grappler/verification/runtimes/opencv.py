"""OpenCV's dnn module, which takes and gives each image with its channels first."""

from pathlib import Path

import cv2
import numpy as np

from grappler.schema.dtypes import Array
from grappler.targets.converter import Handover
from grappler.verification.runtimes.table import Run


def load(model: Handover, scratch: Path) -> Run:
    network = cv2.dnn.readNetFromTensorflow(model.path)

    def run(values: list[Array]) -> list[Array]:
        for end, value in zip(model.inputs, values, strict=True):
            network.setInput(np.ascontiguousarray(value.transpose(0, 3, 1, 2) if value.ndim == 4 else value), end.node)
        # Unless it is asked for by name, the one output may be a node that OpenCV removes.
        answers = network.forward([end.node for end in model.outputs]) if model.outputs[1:] else [network.forward()]
        return [answer.transpose(0, 2, 3, 1) if answer.ndim == 4 else answer for answer in map(np.asarray, answers)]

    return run
