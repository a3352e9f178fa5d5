"""TensorFlow's converter, with builtin ops only, and the LiteRT interpreter."""

from pathlib import Path

import tensorflow as tf
from ai_edge_litert.interpreter import Interpreter

from grappler.schema.dtypes import Array
from grappler.targets.converter import Handover
from grappler.targets.tflite import array_name
from grappler.verification.runtimes.table import Run


def load(model: Handover, scratch: Path) -> Run:
    return _load_folder(model) if model.signature else _load_file(model)


def convert(model: Handover) -> bytes:
    if model.signature:
        return tf.lite.TFLiteConverter.from_saved_model(model.path, [model.signature], set(model.tags)).convert()
    inputs, outputs = ([array_name(end) for end in side] for side in (model.inputs, model.outputs))
    return tf.compat.v1.lite.TFLiteConverter.from_frozen_graph(model.path, inputs, outputs).convert()


def _load_folder(model: Handover) -> Run:
    interpreter = Interpreter(model_content=convert(model))
    runner = interpreter.get_signature_runner()

    def run(values: list[Array]) -> list[Array]:
        interpreter.reset_all_variables()  # those of a fused LSTM; resource variables keep their values
        answers = runner(**{end.key: value for end, value in zip(model.inputs, values, strict=True)})
        return [answers[end.key] for end in model.outputs]

    return run


def _load_file(model: Handover) -> Run:
    interpreter = Interpreter(model_content=convert(model))

    def run(values: list[Array]) -> list[Array]:
        slots = [slot["index"] for slot in interpreter.get_input_details()]
        for slot, value in zip(slots, values, strict=True):
            interpreter.resize_tensor_input(slot, value.shape)
        interpreter.allocate_tensors()
        interpreter.reset_all_variables()  # those of a fused LSTM
        for slot, value in zip(slots, values, strict=True):
            interpreter.set_tensor(slot, value)
        interpreter.invoke()
        return [interpreter.get_tensor(slot["index"]) for slot in interpreter.get_output_details()]

    return run
