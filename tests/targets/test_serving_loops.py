import keras
import numpy as np
import pytest
import tensorflow as tf
import tf_keras
from tensorflow.python.framework.convert_to_constants import convert_variables_to_constants_v2

from grappler.targets.serving.loops import PASSES
from grappler.testing import evaluate_nodes
from support.extra_passes import optimize_with
from support.graphs import Optimized, assert_same, floats, new_graph, noise, ops, v1

VERSIONS = [pytest.param(keras, id="keras"), pytest.param(tf_keras, id="tf_keras")]
# Full, padded at either end, with holes, and empty.
MASKS = np.array([[1] * 7, [1, 1, 1, 0, 0, 0, 0], [0, 0, 0, 1, 1, 1, 1], [0, 1, 0, 1, 1, 0, 0], [0] * 7], bool)


def compare(graph_def, fetch, feeds, tolerance=1e-5):
    optimized = Optimized(optimize_with(PASSES, graph_def, fetch=fetch, feed=list(feeds[0]), freeze=True))
    for feed in feeds:
        assert_same(*(evaluate_nodes(g, fetch, feed) for g in (graph_def, optimized.graph_def)), tolerance)
    return optimized


def compare_layer(layer, feeds, n_steps=None, **arguments):
    """`arguments` make the layer's other arguments from the inputs."""
    specs = {
        name: tf.TensorSpec([None, n_steps, *value.shape[2:]], value.dtype, name) for name, value in feeds[0].items()
    }
    specs |= {name: tf.TensorSpec([None, 4], name=name) for name in ("h", "c") if name in specs}
    function = tf.function(lambda given: layer(given["x"], **{key: make(given) for key, make in arguments.items()}))
    concrete = function.get_concrete_function(specs)
    for seed, weight in enumerate(layer.weights):
        weight.assign(noise(*weight.shape, seed=seed))
    frozen = convert_variables_to_constants_v2(concrete, lower_control_flow=False)
    return compare(frozen.graph.as_graph_def(), [output.name for output in frozen.outputs], feeds)


def masked_feeds(*masks):
    return [{"x": noise(*mask.shape, 3), "mask": mask} for mask in masks]


@pytest.mark.parametrize("version", VERSIONS)
@pytest.mark.parametrize(
    "settings",
    [
        {"return_state": True},
        {"return_sequences": True, "return_state": True, "go_backwards": True},
        {"return_sequences": True, "zero_output_for_mask": True, "use_bias": False},
    ],
    ids=["last", "backwards", "zeros"],
)
def test_a_masked_lstm_becomes_a_block(version, settings):
    feeds = masked_feeds(MASKS, MASKS[1:2], MASKS[4:], MASKS[:, :1], MASKS[:0])
    optimized = compare_layer(version.layers.LSTM(4, **settings), feeds, mask=lambda given: given["mask"])
    assert optimized.ops["BlockLSTMV2"] == 1 and not optimized.ops["While"] + optimized.ops["StatelessWhile"]


@pytest.mark.parametrize("version", VERSIONS)
@pytest.mark.parametrize("n_steps", [None, 7])
def test_both_directions_become_blocks(version, n_steps):
    layer = version.layers.Bidirectional(version.layers.LSTM(4, return_sequences=True))
    optimized = compare_layer(layer, masked_feeds(MASKS), n_steps, mask=lambda given: given["mask"])
    assert optimized.ops["BlockLSTMV2"] == 2


@pytest.mark.parametrize("version", VERSIONS)
def test_a_block_starts_from_the_given_state(version):
    feeds = [{"x": noise(3, 5, 3), "h": noise(n, 4), "c": noise(n, 4, seed=1)} for n in (3, 1)]
    layer = version.layers.LSTM(4, return_sequences=True, return_state=True)
    assert compare_layer(layer, feeds, initial_state=lambda given: [given["h"], given["c"]]).ops["BlockLSTMV2"] == 1


@pytest.mark.parametrize("version", VERSIONS)
@pytest.mark.parametrize(
    "make",
    [
        lambda layers: layers.LSTM(4, activation="relu", return_sequences=True),
        lambda layers: layers.GRU(4, return_sequences=True, return_state=True),
        lambda layers: layers.GRU(4, reset_after=False),
        lambda layers: layers.SimpleRNN(4),
    ],
    ids=["relu_lstm", "gru", "old_gru", "simple"],
)
def test_another_cell_is_hoisted_and_unrolled(version, make):
    feeds = masked_feeds(*(np.tile(MASKS, 2)[:, :n_steps] for n_steps in (1, 3, 4, 9)))
    optimized = compare_layer(make(version.layers), feeds, mask=lambda given: given["mask"])
    assert not optimized.ops["BlockLSTMV2"]
    assert optimized.rules["hoist_out_of_loop"] and optimized.rules["unroll_loop"] == 1
    assert b"_lower_using" not in optimized.result.to_bytes()


def compare_loop(build, feeds):
    with new_graph() as graph:
        fetch = [
            tf.identity(output).name
            for output in tf.nest.flatten(build(floats([None, 4]), v1.placeholder(tf.int32, [], "n")))
        ]
    return compare(graph.as_graph_def(), fetch, [{"x": noise(2, 4), "n": n} for n in feeds])


def repeat(n, step, start):
    return tf.while_loop(lambda i, _: i < n, lambda i, h: (i + 1, step(i, h)), (0, start))


def lstm_loop(x, n, collect, length):
    """Over 6 steps of input, of which it reads `n`."""
    steps = tf.TensorArray(tf.float32, 6).unstack(tf.stack([x * step for step in range(6)]))
    kernel, recurrent = tf.constant(noise(4, 16)), tf.constant(noise(4, 16, seed=1))

    def step(t, h, c, outputs):
        i, f, g, o = tf.split(tf.matmul(steps.read(t), kernel) + tf.matmul(h, recurrent), 4, 1)
        c = tf.sigmoid(f) * c + tf.sigmoid(i) * tf.tanh(g)
        h = tf.sigmoid(o) * tf.tanh(c)
        return t + 1, h, c, outputs.write(t, collect(h, c, tf.sigmoid(f)))

    outputs = tf.TensorArray(tf.float32, length, element_shape=[2, 4])
    t, h, c, outputs = tf.while_loop(lambda t, *_: t < n, step, (0, x, x, outputs))
    return t, h, c, outputs.stack()


@pytest.mark.parametrize(
    ("build", "n_blocks"),
    [
        (lambda x, n: lstm_loop(x, 4, lambda h, c, f: c, 4), 1),
        (lambda x, n: lstm_loop(x, 4, lambda h, c, f: f, 4), 0),  # it collects a gate
        (lambda x, n: lstm_loop(x, 4, lambda h, c, f: h, 5), 0),  # its list has room to spare
        (lambda x, n: lstm_loop(x, n, lambda h, c, f: h, n), 0),  # any number of steps
    ],
)
def test_a_handwritten_lstm(build, n_blocks):
    assert compare_loop(build, [0, 5]).ops["BlockLSTMV2"] == n_blocks


@pytest.mark.parametrize(("n_steps", "n_loops"), [(None, 2), (8, 1), (9, 2), (3, 1)])
def test_unrolling_runs_every_step(n_steps, n_loops):
    def build(x, n):
        return repeat(n_steps or n, lambda i, h: tf.tanh(h + tf.cast(i, tf.float32)), x)

    optimized = compare_loop(build, [-1, 0, 1, 4, 7] if n_steps is None else [0])
    assert optimized.ops["StatelessWhile"] == n_loops and optimized.rules["unroll_loop"] == (n_steps != 3)


def test_a_loop_that_ends_by_its_values_is_not_unrolled():
    optimized = compare_loop(
        lambda x, n: tf.while_loop(lambda h: tf.reduce_max(h) < 99, lambda h: [abs(h) * 2], [x]), [0]
    )
    assert optimized.rules["keep_loop_functional"] and not optimized.rules["unroll_loop"]


def test_invariant_work_leaves_the_loop():
    optimized = compare_loop(lambda x, n: repeat(n, lambda i, h: h * tf.exp(tf.matmul(x, noise(4, 4))), x), [0, 5])
    assert optimized.top_ops["Exp"] == optimized.ops["Exp"] == 1


def test_what_may_fail_stays_in_a_loop_that_may_not_run():
    optimized = compare_loop(lambda x, n: repeat(n, lambda i, h: h + ops.GatherV2(params=x, indices=9, axis=0), x), [0])
    assert not optimized.rules["hoist_out_of_loop"]


@pytest.mark.parametrize(("row", "n_hoisted"), [(1, 1), (9, 0)])
def test_a_slice_of_the_weights_leaves_the_loop_if_it_works(row, n_hoisted):
    def build(x, n):
        def step(i, h, weights):
            one = {"begin": [row], "end": [row + 1], "strides": [1], "shrink_axis_mask": 1}
            return i + 1, h * ops.StridedSlice(input=tf.identity(weights), **one), weights

        shapes = [tf.TensorShape([]), tf.TensorShape(None), tf.TensorShape(None)]
        return tf.while_loop(lambda i, *_: i < n, step, [0, x, tf.constant(noise(2, 4))], shapes)[1]

    assert compare_loop(build, [0, 3] if n_hoisted else [0]).rules["hoist_out_of_loop"] == n_hoisted


def test_a_loop_with_a_side_effect_is_left_alone():
    def step(i, h):
        return tf.debugging.check_numerics(tf.exp(h), "h")

    optimized = compare_loop(lambda x, n: repeat(n, step, x), [2])
    assert not optimized.rules["unroll_loop"] and not optimized.rules["keep_loop_functional"]


def test_independent_steps_may_still_run_side_by_side():
    optimized = compare_loop(lambda x, n: tf.map_fn(tf.tanh, x), [0])
    assert b"_lower_using" in optimized.result.to_bytes()


@pytest.mark.parametrize(("filler", "n_hits"), [(0.0, 1), (1.0, 0), (-0.0, 0)])
def test_zeros_are_taken_from_further_up(filler, n_hits):
    optimized = compare_loop(lambda x, n: tf.zeros_like(tf.sin(x * tf.fill(tf.shape(x), filler))), [0])
    assert optimized.rules["reuse_zeros"] == n_hits
