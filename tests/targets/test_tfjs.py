"""The runs under Node need TensorFlow.js's converter and runtime, which docs/targets.md tells how to install."""

import shlex
from functools import partial

import pytest
import tensorflow as tf

import grappler
from grappler.verification.runtimes.table import RUNTIMES
from support.converter_models import NAMES, build
from support.converters import assert_converts, deliver, frozen_file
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


@pytest.mark.parametrize("shape", [[3, 3], None])
def test_a_vector_of_flags_picks_rows(shape):
    with new_graph():
        x = floats(shape)
        result = check(ops.Select(condition=x[0] > 0, x=x, y=-x), {x: noise(3, 3)}, target="tfjs")
    assert (result.ops["Select"], result.ops["SelectV2"]) == (0, 1)


def test_a_flag_for_each_element_stays():
    with new_graph():
        x = floats([3, 3])
        assert check(ops.Select(condition=x > 0, x=x, y=x * x), {x: noise(3, 3)}, target="tfjs").ops["Select"] == 1


@pytest.mark.parametrize(("loop", "n_lists"), [(partial(tf.scan, initializer=noise(3)), 1), (tf.map_fn, 0)])
def test_a_list_stays_only_if_its_items_are_carried_too(loop, n_lists):
    with new_graph():
        x = floats([4, 3])
        result = check(loop(lambda *rows: tf.tanh(sum(rows)), x), {x: noise(4, 3)}, target="tfjs", tolerance=1e-6)
    assert result.ops["TensorListSetItem"] == n_lists


def test_no_name_in_a_function_starts_with_that_of_a_constant():
    def step(x):
        return tf.add(tf.sin(x, "rate_of_change"), tf.constant(2.0, name="rate"), "constant_0_sum")

    with new_graph():
        x = floats([])
        result = check(tf.while_loop(lambda x: x < 1, lambda x: [step(x)], [x]), {x: 0.5}, target="tfjs")
    (body,) = [function for function in result.graph_def.library.function if "body" in function.signature.name]
    constants = tuple(node.name for node in body.node_def if node.op == "Const")
    others = [node.name for node in body.node_def if node.op != "Const"]
    assert "rate_of_change" in others and not any(name.startswith(constants) for name in others)


@under_node
@pytest.mark.sweep
@pytest.mark.parametrize("name", NAMES)
def test_the_models_of_the_matrix_under_node(name, tmp_path):
    assert_converts(build(name, tmp_path), "tfjs", tmp_path)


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
