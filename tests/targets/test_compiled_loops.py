"""XLA around loops, which only --tune asks for."""

import keras
import numpy as np
import pytest
import tensorflow as tf
import tf_keras
from tensorflow.python.framework.convert_to_constants import convert_variables_to_constants_v2

from grappler.targets.serving.loops.compiling import CompiledLoopPass
from grappler.testing import evaluate_nodes
from support.extra_passes import optimize_with
from support.graphs import assert_same, noise


def count_compiled(function, *shapes, fetch=None):
    """The loops that XLA gets, once the answers are seen to be the same for an input of each shape."""
    concrete = tf.function(function).get_concrete_function(tf.TensorSpec([None, None, 3], name="x"))
    frozen = convert_variables_to_constants_v2(concrete, lower_control_flow=False)
    before, fetch = frozen.graph.as_graph_def(), fetch or [output.name for output in frozen.outputs]
    after = optimize_with([CompiledLoopPass()], before, fetch=fetch, freeze=True).to_graph_def()
    for shape in shapes or [(2, 5, 3)]:
        assert_same(*(evaluate_nodes(graph, fetch, {"x": noise(*shape)}) for graph in (before, after)), 1e-5)
    return sum("_XlaMustCompile" in node.attr for node in after.node)


def halve(x, step=lambda total: total / 2 + 1):
    return tf.while_loop(lambda i, _: i < 5, lambda i, total: (i + 1, step(total)), (0, x), name="loop")[1]


def listed(x):
    array = tf.TensorArray(tf.float32, 4, element_shape=[])
    return tf.while_loop(lambda i, _: i < 4, lambda i, a: (i + 1, a.write(i, x[0, i, 0])), (0, array))


@pytest.mark.parametrize("version", [keras, tf_keras], ids=["keras", "tf_keras"])
def test_stacked_recurrent_layers(version):
    layers = version.layers
    first, second = layers.LSTM(4, return_sequences=True), layers.GRU(4, return_state=True)
    assert count_compiled(lambda x: second(first(x, mask=x[..., 0] > 0)), (2, 5, 3), (1, 2, 3)) == 2


def test_a_loop_without_lists():
    assert count_compiled(halve) == 1


def test_only_the_outer_loop_is_a_call():
    assert count_compiled(lambda x: halve(x, halve)) == 1


def test_a_list_with_two_readers():
    def function(x):
        _, array = listed(x)
        return array.read(2), array.stack()

    assert count_compiled(function) == 1


def test_not_if_an_index_is_computed_from_the_loop():
    def function(x):
        n_steps, array = listed(x)
        return array.read(n_steps - 1)

    assert count_compiled(function) == 0


def test_not_if_a_list_lives_on():
    assert count_compiled(lambda x: listed(x)[1].write(0, 7.0).stack()) == 0


def test_not_with_strings():
    assert count_compiled(lambda x: halve(tf.as_string(x), lambda text: text + "0") == "") == 0


def test_not_with_an_assertion_which_xla_would_skip():
    def step(total):
        with tf.control_dependencies([tf.Assert(tf.reduce_all(total < np.inf), [total])]):
            return total + 1

    assert count_compiled(lambda x: halve(x, step)) == 0


def test_not_if_the_loop_is_fetched():
    assert count_compiled(halve, fetch=["loop:3"]) == 0
