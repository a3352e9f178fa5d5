import random

import keras
import numpy as np
import pytest
import tensorflow as tf
import tf_keras
from tensorflow.python.framework.convert_to_constants import convert_variables_to_constants_v2

import grappler
from grappler.testing import evaluate_nodes
from support.graphs import noise, ops, v1
from support.layers import compare, weights

RULE = "select_rows_early"
C = 16


def dense(x, seed=0):
    return tf.nn.bias_add(tf.tensordot(x, weights(x.shape[-1], C, seed=seed), 1), weights(C))


def norm(x):
    mean, variance = tf.nn.moments(x, [-1], keepdims=True)
    return (x - mean) * tf.math.rsqrt(variance + 0.1)


def attention(x, is_causal=False):
    """As Hugging Face writes it."""
    n, length = tf.unstack(tf.shape(x))[:2]
    q, k, v = (tf.transpose(tf.reshape(dense(x, seed), [n, length, 2, C // 2]), [0, 2, 1, 3]) for seed in range(3))
    scores = tf.matmul(q, k, transpose_b=True)
    if is_causal:
        rows, columns = (tf.range(tf.shape(scores)[axis]) for axis in (2, 3))
        scores = tf.where(rows[:, None] >= columns, scores, -1e9)
    return dense(tf.reshape(tf.transpose(tf.nn.softmax(scores) @ v, [0, 2, 1, 3]), [n, -1, C]))


def flat_block(x):
    """As the first BERT writes it: all stays a matrix."""
    flat = tf.tanh(tf.reshape(x, [-1, C]))
    others = tf.reshape(tf.cumsum(tf.reshape(flat, [-1, x.shape[1] or tf.shape(x)[1], C]), 1), [-1, C])
    return tf.reshape(norm(dense(flat) * dense(others, 1)), tf.shape(x))


def rows_multiplied(optimized):
    """For each product with constant weights: how many rows it gives, if the batch is 1 and has 20 steps."""
    inputs = [node for node in optimized.nodes.values() if node.op == "Placeholder"]
    shapes = {node.name: [1, 20, C] for node in inputs}
    program = grappler.load(optimized.result.to_bytes(), fetch=["out"], shape=shapes)
    return sorted(node.outputs[0].shape[0] for node in program.graph.nodes(op="MatMul"))


@pytest.mark.parametrize(
    ("body", "expected"),
    [
        (lambda x: dense(tf.nn.gelu(dense(x))), [1, 1]),
        (lambda x: norm((y := dense(x)) + dense(tf.nn.relu(y), 1)), [1, 1]),
        (lambda x: x + attention(x), [1, 1, 20, 20]),
        (lambda x: x + attention(x, is_causal=True), [1, 1, 20, 20]),
        (lambda x: dense(tf.cumsum(dense(x), 1), 1), [1, 20]),
    ],
)
def test_only_the_last_row_is_computed(body, expected):
    assert rows_multiplied(compare(lambda m: body(m.input("b", "t", C))[:, -1])) == expected


def test_rows_are_found_in_a_matrix_of_all_steps():
    assert rows_multiplied(compare(lambda m: flat_block(m.input("b", 20, C))[:, 0])) == [1, 1]


def test_a_matrix_of_unknown_height_may_have_one_row_for_all():
    def build(m):
        x = m.input("b", 20, C)
        return tf.reshape(dense(tf.reshape(x, [-1, C]) + m.input("n", C)), tf.shape(x))[:, -1]

    assert compare(build, [{"b": 2, "n": 40}, {"b": 2, "n": 1}]).rules[RULE] == 1


@pytest.mark.parametrize("version", [keras, tf_keras], ids=["keras", "tf_keras"])
def test_keras_encoder_layer(version):
    L = version.layers
    x = version.Input((None, C))
    y = L.LayerNormalization()(x + L.MultiHeadAttention(2, 8)(x, x))
    model = version.Model(x, L.LayerNormalization()(y + L.Dense(C, "gelu")(y))[:, 0])
    model.set_weights([noise(*weight.shape) / 2 for weight in model.weights])
    concrete = tf.function(lambda x: model(x)).get_concrete_function(tf.TensorSpec([None, None, C], name="x"))
    frozen = convert_variables_to_constants_v2(concrete).graph.as_graph_def()
    optimized = compare(lambda m: tf.import_graph_def(frozen, {"x": m.input("b", "t", C)}, ["Identity:0"]))
    assert rows_multiplied(optimized) == [1]


SELECTIONS = {
    "first": lambda m, y: y[:, 0],
    "kept axis": lambda m, y: y[:, -1:],
    "new axis": lambda m, y: y[None, :, 0, None],
    "range": lambda m, y: y[:, 1:3],
    "past the end": lambda m, y: y[:, 30:32],
    "backwards": lambda m, y: y[:, :-3:-1],
    "every third": lambda m, y: y[:, ::3],
    "two axes": lambda m, y: y[0, -1],
    "columns": lambda m, y: y[..., 2:5],
    "Slice": lambda m, y: tf.slice(y, [0, 0, 0], [-1, 1, -1]),
    "gather one": lambda m, y: tf.gather(y, 0, axis=1),
    "gather some": lambda m, y: tf.gather(y, [0, 0], axis=-2),
    "gather a fed one": lambda m, y: tf.gather(y, m.input(dtype=np.int32, high=1), axis=1),
    "gather fed columns": lambda m, y: tf.gather(y, m.input(3, dtype=np.int32, high=C), axis=2),
    "old gather": lambda m, y: ops.Gather(params=tf.exp(y), indices=[0]),
}


@pytest.mark.parametrize("select", SELECTIONS.values(), ids=SELECTIONS)
def test_each_kind_of_selection_moves(select):
    assert compare(lambda m: select(m, tf.tanh(dense(m.input("b", "t", C))))).rules[RULE]


STAYS = {
    "another reader": lambda m, x: [(y := tf.tanh(x))[:, 0], y],
    "another row": lambda m, x: [(y := tf.tanh(x))[:, 0], y[:, -1]],
    "most rows": lambda m, x: dense(x)[:, 1:],
    "an unknown number of rows": lambda m, x: tf.gather(dense(x), m.input("t", dtype=np.int32, high=1), axis=1),
    "a row for each example": lambda m, x: tf.gather(dense(x), m.input("b", dtype=np.int32, high=1), batch_dims=1),
    "an index from the rows": lambda m, x: tf.gather(y := tf.tanh(x), tf.argmax(y[0, :, 0] + y[0, 0, 0]), axis=1),
    "an index from the shape": lambda m, x: tf.gather(y := tf.tanh(x), tf.shape(y)[1] - 1, axis=1),
    "softmax over the rows": lambda m, x: tf.nn.softmax(x)[..., 0],
    "a sum along the rows": lambda m, x: tf.cumsum(x, 1)[:, -1],
    "joined rows": lambda m, x: tf.concat([x, x + 1], 1)[:, -1],
    "a diagonal": lambda m, x: tf.einsum("bii->bi", m.input("b", C, C))[:, 0],
    "a Reshape that mixes rows": lambda m, x: tf.reshape(tf.tanh(x), [-1, 2, C // 2])[:, 0],
    "merged rows of unknown number": lambda m, x: tf.reshape(tf.tanh(m.input("n", C)), tf.shape(x))[:, 0],
    "only a view": lambda m, x: tf.expand_dims(x, 0)[:, :, 0],
    "more copies than ops": lambda m, x: (x + m.input("b", "t", C))[:, 0],
    "few elements": lambda m, x: tf.tanh(m.input(4, 4))[0],
    "batch statistics": lambda m, x: v1.nn.fused_batch_norm(x[..., None], [1.0], [0.0])[0][:, 0],
}


@pytest.mark.parametrize("build", STAYS.values(), ids=STAYS)
def test_selection_stays(build):
    assert not compare(lambda m: build(m, m.input("b", "t", C)), [{"b": 2, "t": 5, "n": 10}]).rules[RULE]


@pytest.mark.parametrize(("index", "moves"), [(0, True), (-1, True), (2, False), (slice(1, 3), False)])
def test_an_input_of_unknown_size_may_have_one_row_for_all(index, moves):
    def build(m):
        return tf.where(m.input("b", "u", 1) > 0, tf.tanh(tf.exp(m.input("b", "t", C))), 0.0)[:, index]

    sizes = [{"b": 2, "t": t, "u": u} for t, u in ((5, 5), (5, 1), (1, 5))]
    assert bool(compare(build, sizes).rules[RULE]) == moves


def test_a_fetched_node_keeps_all_rows():
    optimized = compare(lambda m: dense(tf.tanh(dense(m.input("b", "t", C)), "hidden"), 1)[:, 0], fetch=["hidden:0"])
    assert optimized.rules[RULE] == 1


def test_a_missing_row_is_still_an_error():
    optimized = compare(lambda m: dense(m.input("b", "t", C))[:, 4], [{"b": 1, "t": 5}])
    assert optimized.rules[RULE]
    with pytest.raises(tf.errors.InvalidArgumentError):
        evaluate_nodes(optimized.graph_def, ["out"], {"Placeholder": noise(1, 4, C)})


def test_a_check_behind_a_dropped_target_still_runs():
    def build(m):
        x = m.input("b", "t", C)
        with tf.control_dependencies([v1.assert_less(tf.shape(x)[0], 3)]):
            sizes = tf.shape(x) + tf.zeros(3, tf.int32)
        return tf.reshape(tf.reshape(x, [-1, C]) @ weights(C, C), sizes)[:, 0]

    optimized = compare(build)
    assert optimized.rules[RULE]
    with pytest.raises(tf.errors.InvalidArgumentError):
        evaluate_nodes(optimized.graph_def, ["out"], {"Placeholder": noise(3, 4, C)})


def test_in_branches_and_loops_of_switches():
    def build(m):
        v1.disable_control_flow_v2()
        x = m.input("b", "t", C)
        branch = tf.cond(x[0, 0, 0] > 0, lambda: attention(x, True)[:, -1], lambda: dense(x, 1)[:, 0])
        step = lambda i, y: (i + 1, attention(x + y[:, None], True)[:, -1])  # noqa: E731
        return tf.while_loop(lambda i, y: i < 2, step, (0, branch), (tf.TensorShape([]), tf.TensorShape([None, C])))[1]

    optimized = compare(build, [{"b": b, "t": t} for b in (1, 2) for t in (1, 4, 5)])
    assert optimized.ops["Enter"] and optimized.rules[RULE] >= 2


# Each maps [b, t, C] to the same shape. `other` is an earlier value.
STEPS = [
    lambda x, other: dense(x),
    lambda x, other: norm(x),
    lambda x, other: x + other,
    lambda x, other: tf.add_n([x, other, x]),
    lambda x, other: tf.tanh(x) * other,
    lambda x, other: x - tf.reduce_mean(other, 1, keepdims=True),
    lambda x, other: x + tf.reduce_max(other, 0),
    lambda x, other: x * tf.reduce_sum(other, -1)[..., None],
    lambda x, other: x + tf.cast(tf.argmax(tf.round(other * 0) + weights(C), 2), tf.float32)[:, :, None],
    lambda x, other: tf.nn.softmax(x),
    lambda x, other: tf.nn.softmax(x, 1),
    lambda x, other: tf.cumsum(x, 2) + tf.reverse(other, [0]),
    lambda x, other: x @ weights(C, C),
    lambda x, other: tf.einsum("...c,dc->...d", x, weights(C, C)),
    lambda x, other: tf.einsum("bts,bsc->btc", tf.nn.softmax(tf.einsum("bsc,btc->bts", other, x)), other),
    lambda x, other: tf.matmul(tf.nn.softmax(tf.matmul(other, x, transpose_b=True), 1), other, transpose_a=True),
    lambda x, other: attention(x),
    lambda x, other: attention(x, is_causal=True),
    lambda x, other: flat_block(x),
    lambda x, other: tf.transpose(dense(tf.transpose(x, [1, 0, 2])), [1, 0, 2]),
    lambda x, other: tf.transpose(tf.tanh(tf.transpose(x, [2, 0, 1])), [1, 2, 0]),
    lambda x, other: dense(tf.concat([x, other], -1)),
    lambda x, other: dense(tf.multiply(*tf.split(x, 2, 2))),
    lambda x, other: dense(tf.split(x, [3, -1], 2)[1]),
    lambda x, other: tf.subtract(*tf.unstack(tf.tanh(tf.stack([x, other], 1)), axis=1)),
    lambda x, other: tf.squeeze(tf.tanh(tf.expand_dims(x, 1)), [1]),
    lambda x, other: tf.gather(x, np.arange(C)[::-1], axis=2),
    lambda x, other: tf.reshape(tf.nn.softmax(tf.reshape(x, [-1, 4])), tf.shape(x)),
    lambda x, other: tf.reshape(tf.tanh(tf.reshape(x, [tf.shape(x)[0], -1])), tf.shape(other)),
    lambda x, other: x * tf.cast(tf.shape(other)[1], tf.float32) / 8,
    lambda x, other: v1.where(tf.range(tf.shape(x)[0]) < 1, x, other),
    lambda x, other: tf.nn.conv1d(x, weights(3, C, C), 1, "SAME"),
    lambda x, other: tf.nn.bias_add(x, tf.reduce_mean(other, [0, 2]), "NCW"),
]


def check_random_program(seed):
    choose = random.Random(seed).choice

    def build(m):
        values = [m.input(choose(["b", 1, 2]), choose(["t", "t", 8]), C)]
        shape = values[0].shape
        for _ in range(choose(range(2, 8))):
            value = choose(STEPS)(values[-1], choose(values))
            value.set_shape(shape)
            values.append(value)
        select = choose(list(SELECTIONS.values()))
        return [select(m, choose([values[-1], *values[-2:]])) for _ in range(choose([1, 1, 2]))]

    return compare(build, [{"b": 2, "t": 5}, {"b": 1, "t": 1}, {"b": 3, "t": 3}], tolerance=1e-4).rules[RULE]


def test_random_programs():
    assert sum(map(bool, map(check_random_program, range(40)))) >= 20


@pytest.mark.sweep
@pytest.mark.parametrize("seed", range(40, 2000))
def test_many_random_programs(seed):
    check_random_program(seed)
