"""The runs under Node need TensorFlow.js's converter and runtime, which docs/targets.md tells how to install."""

import shlex

import keras
import pytest
import tensorflow as tf

import grappler
from grappler.verification.runtimes.table import RUNTIMES
from support.converters import assert_converts, deliver, frozen_file, saved_model
from support.graphs import check, floats, new_graph, noise, ops
from support.image_layers import IMAGES, LAYERS, VECTOR, convolve, normalized_as_by_tf_keras

under_node = pytest.mark.skipif(bool(RUNTIMES["tfjs"].lacking), reason="TensorFlow.js is not installed")


def fusable(x):
    for channels in (4, 2, 1):
        x = tf.nn.leaky_relu(tf.nn.bias_add(convolve(x, 3, channels=channels), VECTOR), 0.3)
    return tf.nn.elu(tf.nn.bias_add(tf.matmul(tf.reduce_mean(x, [1, 2]), noise(4, 4)), VECTOR))


def test_layers_are_fused_and_groups_go(tmp_path):
    with new_graph():
        x = floats([None, 8, 8, 4])
        model = frozen_file(fusable(x), {x: IMAGES}, tmp_path / "in.pb")
        result = check(fusable(x), {x: IMAGES}, target="tfjs", tolerance=1e-5)
    assert [result.ops[op] for op in ("_FusedConv2D", "_FusedMatMul", "Conv2D", "DepthwiseConv2dNative")] == [
        1,
        1,
        2,
        1,
    ]
    assert shlex.split(deliver(model, tmp_path, target="tfjs")[0].report["conversion"]["command"]) == [
        *("tensorflowjs_converter", "--input_format=tf_frozen_model", "--output_node_names=out"),
        *("model.pb", "model_web"),
    ]


def test_what_is_left_is_said():
    with new_graph() as graph:
        tf.nn.conv2d(floats([1, 4, 4, 66]), noise(1, 1, 2, 33), 1, "SAME", name="grouped")
        geometry = {"strides": [1, 1, 1, 1], "padding": "SAME", "dilations": [1, 2, 2, 1]}
        ops.Conv2DBackpropInput(
            input_sizes=[1, 4, 4, 1], filter=noise(2, 2, 1, 1), out_backprop=floats([1, 4, 4, 1]), name="up", **geometry
        )
        norm = normalized_as_by_tf_keras(floats([1, 8, 8, 4]), 32).op
    report = grappler.optimize(graph.as_graph_def(), fetch=["grouped", "up", norm.name], target="tfjs").report
    assert {node["name"] for each in report["conversion"]["obstacles"] for node in each["nodes"]} == {
        "grouped",
        "up",
        norm.inputs[0].op.name,
    }


@under_node
def test_image_layers_under_node(tmp_path):
    with new_graph():
        x = floats([None, 8, 8, 4])
        # On one input the layers would share nodes, which the converter's own fusion of a PReLU does not expect.
        model = frozen_file(
            [fusable(x), *(layer(x + n / 64) for n, layer in enumerate(LAYERS.values()))],
            {x: IMAGES},
            tmp_path / "in.pb",
        )
    assert_converts(model, "tfjs", tmp_path)


@under_node
def test_a_keras_model_of_sequences_under_node(tmp_path):
    layers, ids = keras.layers, keras.Input((6,), dtype="int32", name="x")
    x = layers.Bidirectional(layers.GRU(4, return_sequences=True))(layers.Embedding(9, 8)(ids))
    x = layers.LayerNormalization()(x + layers.MultiHeadAttention(2, 4)(x, x))
    keras.Model(ids, layers.Dense(3, "gelu")(layers.LSTM(4)(x))).export(tmp_path / "in", verbose=False)
    assert_converts(saved_model(tmp_path / "in", {"x": (4 * noise(2, 6) + 4).astype("int32")}), "tfjs", tmp_path)
