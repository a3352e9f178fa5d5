"""The default pipeline on real architectures: frozen, and as the graph of a SavedModel."""

import numpy as np
import pytest

from benchmarks.answers import assert_same_answers
from benchmarks.speed.peer import race
from grappler import protos

MAX_NODES_LEFT = 1.1  # of those that TensorFlow leaves


def models(*names):
    return ["Attention", *(pytest.param(name, marks=pytest.mark.large) for name in names)]


def race_model(benchmark, scale, original, fetch):
    outcome = race(benchmark, scale, original, fetch)
    figures = benchmark.extra_info
    assert figures["nodes_left"] < figures["nodes"]
    assert figures["nodes_left"] <= MAX_NODES_LEFT * figures["tensorflow_nodes_left"]
    return outcome.data


@pytest.mark.parametrize("name", models("Transformer", "LSTM", "MobileNetV2", "EfficientNetB0", "ResNet50"))
def test_frozen(benchmark, scale, model_named, name):
    model = model_named(name)
    original = model.frozen.read_bytes()
    (x,) = [node.name for node in protos.GraphDef.FromString(original).node if node.op == "Placeholder"]
    result = race_model(benchmark, scale, original, ["Identity"])
    assert_same_answers(original, result, "Identity:0", [{f"{x}:0": value} for value in np.load(model.examples)])


@pytest.mark.parametrize("name", models("Transformer", "LSTM", "MobileNetV2", "EfficientNetB0", "ResNet50"))
def test_saved_model(benchmark, scale, model_named, name):
    """What must stay is the signature, and the op that restores its variables."""
    model = model_named(name)
    (meta_graph,) = protos.SavedModel.FromString((model.saved / "saved_model.pb").read_bytes()).meta_graphs
    ends, saver = meta_graph.signature_def["serving_default"], meta_graph.saver_def
    (x,), (y,) = ([info.name for info in side.values()] for side in (ends.inputs, ends.outputs))
    original = meta_graph.graph_def.SerializeToString()
    result = race_model(benchmark, scale, original, [y, saver.restore_op_name])
    restore = saver.restore_op_name, {saver.filename_tensor_name: str(model.saved / "variables" / "variables")}
    assert_same_answers(original, result, y, [{x: value} for value in np.load(model.examples)], restore)
