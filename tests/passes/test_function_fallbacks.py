"""A GPU version's copy of the plain version's loop."""

import pytest
import tensorflow as tf

from grappler.testing import evaluate_nodes
from support.graphs import assert_same, check, floats, new_graph, noise


def version(step, interface, device):
    def loop(x):
        return tf.while_loop(lambda i, _: i < 3, lambda i, y: (i + 1, step(y)), [0, x])[1]

    def with_fallback(x):
        return tf.cond(x[0] > 9, lambda: x, lambda: loop(x))

    attributes = {"api_implements": interface, "api_preferred_device": device}
    function = tf.function(with_fallback if device == "GPU" else loop, experimental_attributes=attributes)
    return function.get_concrete_function(tf.TensorSpec([2]))


def optimized(plain_step, gpu_step):
    with new_graph() as graph:
        x, gpu = floats([2]), version(gpu_step, "layer", "GPU")
        gpu.add_to_graph(graph)
        return check(version(plain_step, "layer", "CPU")(x), {x: noise(2)}), gpu.name.decode()


def with_noise(y):
    return tf.tanh(y) + tf.random.uniform([2], seed=1)


@pytest.mark.parametrize(
    ("plain_step", "gpu_step", "n_bodies"),
    [
        (tf.tanh, tf.tanh, 1),
        (lambda y: tf.tanh(y) * 2, lambda y: tf.tanh(y) * 3, 2),
        (lambda y: tf.tanh(y) - y, lambda y: y - tf.tanh(y), 2),
        (with_noise, with_noise, 2),
    ],
    ids=["equal", "constant", "wiring", "state"],
)
def test_only_equal_loops_without_state_share_their_functions(plain_step, gpu_step, n_bodies):
    result, _ = optimized(plain_step, gpu_step)
    assert result.ops["Tanh"] == n_bodies


def test_the_gpu_version_still_answers():
    result, gpu_name = optimized(tf.tanh, tf.tanh)
    graph_def, feed = result.graph_def, {"x": noise(2)}
    expected = evaluate_nodes(graph_def, ["out"], feed)
    (call,) = (node for node in graph_def.node if "Call" in node.op)
    call.attr["f"].func.name = gpu_name
    assert_same(expected, evaluate_nodes(graph_def, ["out"], feed))


def test_the_loops_of_two_layers_stay_apart():
    with new_graph() as graph:
        x = floats([2])
        for interface in "ab":
            version(tf.tanh, interface, "GPU").add_to_graph(graph)
        y = version(tf.tanh, "b", "CPU")(version(tf.tanh, "a", "CPU")(x))
        assert check(y, {x: noise(2)}).ops["Tanh"] == 2
