"""What the command says stands between a result and its runtime, and --verify in that runtime."""

import pytest
import tensorflow as tf

from support.converters import as_it_came, assert_converts, fault_in, frozen_file
from support.graphs import floats, new_graph, noise


@pytest.mark.parametrize("target", ["tflite", "onnx", "openvino"])
def test_a_wrong_answer_is_noticed(target, tmp_path):
    with new_graph():
        x = floats((2, 3))
        model = frozen_file(tf.tanh(x) * 2, {x: noise(2, 3)}, tmp_path / "in.pb")
    assert_converts(model, target, tmp_path)
    other = model._replace(answers={"out": model.answers["out"] * 1.01})
    assert fault_in(target, as_it_came(model), other) == "out differs"
