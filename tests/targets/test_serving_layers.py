import numpy as np
import pytest
import tensorflow as tf

from grappler.testing import evaluate_nodes
from support import onednn
from support.graphs import noise, ops, v1
from support.layers import compare, weights

bias_add = tf.nn.bias_add


@pytest.fixture(scope="module")
def run_with_onednn():
    with onednn.runner() as run:
        yield run


def conv(m, n_groups, n_outputs=8, shape=("b", 6, 7, 8), strides=1, padding="SAME", window=(3, 2), **others):
    return tf.nn.conv2d(m.input(*shape), weights(*window, 8 // n_groups, n_outputs), strides, padding, **others)


def compiled(function, *inputs):
    return tf.function(function, jit_compile=True, autograph=False)(*inputs)


def compiled_conv(m, n_groups, n_channels=8, after=tf.identity, data_format="NHWC", **others):
    shape = (n_channels, 6, 7) if data_format == "NCHW" else (6, 7, n_channels)
    function = lambda x, w: after(tf.nn.conv2d(x, w, 1, "SAME", data_format, **others))  # noqa: E731
    return compiled(function, m.input("b", *shape), weights(3, 3, n_channels // n_groups, n_channels))


def unflattened(m, n_outputs=8):
    return tf.tensordot(m.input("b", "t", 4), weights(4, n_outputs), 1)


def biased(m):
    return bias_add(unflattened(m), weights(8))


def moments(x):
    mean = tf.reduce_mean(x, [2], True)
    centered = x - mean
    second, first = tf.reduce_mean(tf.square(centered), [2], True), tf.reduce_mean(centered, [2], True)
    return mean, centered, tf.maximum(second - tf.square(first), 0.0)


def keras_layer_norm(x, gamma=1.0):
    _, centered, variance = moments(x)
    return centered * (tf.math.rsqrt(variance + 1e-6) * gamma)


def hugging_face_layer_norm(x):
    mean, _, variance = moments(x)
    return tf.nn.batch_normalization(x, mean, variance, weights(8), weights(8, seed=1), 1e-12)


def older_layer_norm(x):
    mean = tf.reduce_mean(x, [2], True)
    variance = tf.reduce_mean(tf.math.squared_difference(x, tf.stop_gradient(mean)), [2], True)
    return tf.nn.batch_normalization(x, mean, variance, weights(8), weights(8, seed=1), 1e-12)


def fused_layer_norm(m, width=4, scale=1.0, length="t"):
    x = m.input("b", length, 2, 4)
    n = tf.size(x) // width
    rows = tf.reshape(x, [1, -1, width, 1])
    normalized, _, _ = v1.nn.fused_batch_norm(rows, tf.fill([n], scale), tf.fill([n], 0.0), data_format="NCHW")
    return tf.reshape(normalized, tf.shape(x)) * weights(4) + weights(4, seed=1)


def looked_up(m, values=(1, 2, 3), default=0, shape=("b", 1)):
    initializer = tf.lookup.KeyValueTensorInitializer(np.int64([0, 1, 2]), np.int64(values))
    return v1.lookup.StaticHashTable(initializer, default).lookup(m.input(*shape, dtype=np.int64, high=5))


def in_mutable_table(m):
    return tf.lookup.experimental.MutableHashTable(tf.int64, tf.int64, 0).lookup(m.input("b", dtype=np.int64, high=5))


def wrapped(ids):
    return tf.where(ids < 0, ids + 4, ids)


def integers(m, *shape):
    return m.input(*shape or ("b", "t"), dtype=np.int32, high=9) - 4


def embedded(make_ids, sizes=((4, 3), (5, 3), (6, 3))):
    found = [tf.gather(weights(*size), make_ids()) for size in sizes]
    return tf.concat([tf.reshape(rows, [-1, np.prod(rows.shape[1:])]) for rows in found], -1)


def scaled(m, scale, shape=("b", 2), axis=1):
    return tf.concat([scale(m.input(*shape), np.float32(index + 2)) for index in range(3)], axis)


def tied(m, project):
    table = tf.constant(weights(256, 64))
    return project(tf.gather(table, m.input("b", "t", dtype=np.int32, high=256)), table)


WIDE = weights(128, 128)

# By rule: the cases in which it fires, and those in which it must not.
CASES = {
    "make_depthwise": (
        [
            lambda m: conv(m, 8),
            lambda m: conv(m, 8, 24, strides=2, padding="VALID"),
            lambda m: conv(m, 8, padding=[[0, 0], [2, 0], [0, 1], [0, 0]]),
            lambda m: conv(m, 8, shape=("b", 1, "t", 8), strides=[1, 2], window=(1, 3)),
            lambda m: tf.nn.conv1d(m.input("b", "t", 8), weights(3, 1, 8), 2, "SAME"),
            lambda m: compiled_conv(m, 8),
        ],
        [
            lambda m: conv(m, 1),
            lambda m: conv(m, 4),
            lambda m: conv(m, 8, dilations=2),
            lambda m: conv(m, 8, strides=[1, 2]),
            lambda m: tf.nn.conv2d(m.input("b", 6, 7, 1), weights(3, 3, 1, 8), 1, "SAME"),
            lambda m: tf.nn.conv2d(m.input(1, 6, 7, "b"), weights(3, 3, 1, 8), 1, "SAME"),
        ],
    ),
    "inline_compiled_convolution": (
        [lambda m: compiled_conv(m, 8), lambda m: compiled_conv(m, 2)],
        [
            lambda m: compiled_conv(m, 1),
            lambda m: compiled_conv(m, 8, after=tf.tanh),
            lambda m: compiled_conv(m, 8, dilations=2),
            lambda m: compiled_conv(m, 8, data_format="NCHW"),
            lambda m: compiled_conv(m, 64, 128),
        ],
    ),
    "split_groups": (
        [lambda m: compiled_conv(m, 4), lambda m: compiled_conv(m, 2, dilations=2)],
        [lambda m: conv(m, 4)],
    ),
    "flatten_product": (
        [
            lambda m: m.input("b", "t", 128) @ WIDE,
            lambda m: ops.BatchMatMulV3(x=m.input("b", 2, "t", 128), y=WIDE, Tout=tf.float32, adj_y=True),
            lambda m: tf.einsum("abc,cd->abd", m.input("b", "t", 128), WIDE),
            lambda m: tf.einsum("...c,dc->...d", m.input("b", "t", 128), WIDE),
        ],
        [
            lambda m: m.input("b", "t", 4) @ weights(4, 4),
            lambda m: tf.matmul(m.input("b", 128, "t"), WIDE, transpose_a=True),
            lambda m: m.input(2, "t", 128) @ weights(2, 128, 128),
            lambda m: tf.matmul(m.input("b", 1, 128), WIDE, transpose_b=True),
            lambda m: tf.einsum("abc,cd->bad", m.input("b", "t", 128), WIDE),
            lambda m: tf.einsum("adc,cd->ad", m.input("b", 128, 128), WIDE),
            lambda m: tf.einsum("abc,cd->abc", m.input("b", "t", 128), WIDE),
        ],
    ),
    "drop_batch_of_one": (
        [lambda m: tied(m, lambda x, table: tf.matmul(x, tf.stack([table]), transpose_b=True))],
        [lambda m: m.input("b", 4) @ tf.expand_dims(m.input(4, 3), 0)],
    ),
    "add_bias_before_reshape": (
        [biased, lambda m: weights(8) + unflattened(m)],
        [
            lambda m: unflattened(m, 1) + weights(8),
            lambda m: tf.reshape(m.input("b", 256) @ weights(256, 256), [1, -1, 256]) + weights(256),
            lambda m: unflattened(m) + weights(1, 1, 8),
            lambda m: bias_add(tf.reshape(unflattened(m), [-1, 2, 4]), weights(4)),
            lambda m: bias_add(tf.reshape(m.input(8, 4) @ weights(4, 8), [1, 8, 8]), weights(8), "NCW"),
            lambda m: [bias_add(y := unflattened(m), weights(8)), y],
            lambda m: tf.reshape(tf.matmul(m.input("b", 4), m.input(8, 4), False, True), [1, -1, 8]) + weights(8),
        ],
    ),
    "activate_before_reshape": (
        [
            lambda m: tf.nn.relu(biased(m)),
            lambda m: tf.nn.leaky_relu(biased(m), 0.3),
            lambda m: (y := biased(m)) * tf.sigmoid(y),
            lambda m: tf.nn.gelu(biased(m)),
            lambda m: tf.nn.gelu(biased(m), approximate=True),
            lambda m: (y := biased(m)) * (0.5 * (1 + tf.math.erf(y / 1.4142135))),
        ],
        [
            lambda m: tf.nn.softmax(biased(m)),
            lambda m: (y := biased(m)) * (0.5 * (1 + tf.math.erf(y * weights(2, 1, 1)))),
            lambda m: tf.nn.relu(y := biased(m)) + y,
        ],
    ),
    "write_gelu_with_erf": (
        [lambda m: 0.5 * (x := m.input("b", 64) * 8) * tf.math.erfc(-x * 0.70710678)],
        [lambda m: tf.math.erfc(-m.input("b", 64) * 0.70710678)],
    ),
    "shorten_layer_norm": (
        [
            lambda m: keras_layer_norm(m.input("b", "t", 8)),
            lambda m: keras_layer_norm(m.input("b", "t", 8), weights(8)),
            lambda m: hugging_face_layer_norm(m.input("b", "t", 8)),
            lambda m: older_layer_norm(m.input("b", "t", 8)),
            lambda m: (
                ((x := m.input("b", "t", 8)) - (mean := tf.reduce_mean(x, [2], True)))
                * tf.math.rsqrt(tf.reduce_mean(tf.math.squared_difference(x, mean), [2], True) + 1e-6)
            ),
        ],
        [
            lambda m: tf.math.rsqrt(moments(m.input("b", "t", 8))[2] + 1e-3),
            lambda m: keras_layer_norm(m.input("b", "t", 8, dtype=np.float16)),
        ],
    ),
    "write_out_layer_norm": (
        [fused_layer_norm, lambda m: fused_layer_norm(m, length=3)],
        [
            lambda m: fused_layer_norm(m, width=8),
            lambda m: fused_layer_norm(m, scale=2.0),
            lambda m: fused_layer_norm(m, length=256),
        ],
    ),
    "broadcast_colors_by_lines": (
        [lambda m: (m.input("b", 32, 34, 3) - weights(1, 1, 1, 3)) / weights(3)],
        [
            lambda m: m.input("b", 8, 8, 3) - weights(3),
            lambda m: m.input("b", "t", 1024, 3) - weights(3),
            lambda m: m.input("b", 32, 32, 8) - weights(8),
            lambda m: m.input("b", 32, 32, 3) - weights(32, 3),
            lambda m: m.input("b", 1, 1031, 3) - weights(3),
        ],
    ),
    "store_weights_transposed": (
        [
            lambda m: tf.matmul(tf.reshape(m.input("b", "t", 128), [-1, 128]), WIDE, transpose_b=True),
            lambda m: tf.matmul(m.input("b", "t", 128), WIDE, transpose_b=True),
            lambda m: tf.matmul(m.input(128, 9), WIDE, transpose_a=True, transpose_b=True),
            lambda m: tf.matmul(m.input(2, "t", 128), weights(2, 32, 128), transpose_b=True),
            lambda m: bias_add(tf.matmul(m.input(1, 128), WIDE, transpose_b=True), weights(128)),
            lambda m: [tf.matmul(m.input(9, 128), WIDE, transpose_b=True) for _ in range(2)],
        ],
        [
            lambda m: tf.matmul(m.input(1, 128), WIDE, transpose_b=True),
            lambda m: tf.matmul(m.input("b", 128), WIDE, transpose_b=True),
            lambda m: tf.matmul(tf.reshape(m.input("b", 1, 128), [-1, 128]), WIDE, transpose_b=True),
            lambda m: tf.matmul(m.input("b", 4), weights(4, 4), transpose_b=True),
            lambda m: tied(m, lambda x, table: tf.matmul(x, table, transpose_b=True)),
        ],
    ),
    "multiply_tied_weights_from_the_left": (
        [
            lambda m: tied(m, lambda x, table: tf.matmul(x, table, transpose_b=True)),
            lambda m: tied(m, lambda x, table: [x, tf.matmul(m.input(64, 9), table, True, True)]),
        ],
        [
            lambda m: tf.matmul(m.input(9, 128), WIDE, transpose_b=True),
            lambda m: tied(m, lambda x, table: [x, tf.matmul(m.input(2, 64), table, transpose_b=True)]),
            lambda m: tied(m, lambda x, table: [x, tf.matmul(m.input("b", 64), table, transpose_b=True)]),
        ],
    ),
    "store_einsum_weights_in_order": (
        [
            lambda m: tf.einsum("btd,ndh->btnh", m.input("b", "t", 64), weights(4, 64, 16)),
            lambda m: tf.einsum("btnh,dhn->btd", m.input("b", "t", 4, 16), weights(64, 16, 4)),
        ],
        [lambda m: tf.einsum("btd,dnh->btnh", m.input("b", "t", 64), weights(64, 4, 16))],
    ),
    "store_tied_weights_twice": (
        [lambda m: tied(m, lambda x, table: x @ tf.transpose(table))],
        [lambda m: tied(m, lambda x, table: [x, tf.transpose(table)])],
    ),
    "drop_wrap_of_negative_ids": (
        [
            lambda m: wrapped(looked_up(m)),
            lambda m: wrapped(tf.cast(tf.pad(looked_up(m), [[0, 0], [0, 2]])[:, :2], tf.int32)),
            lambda m: wrapped(tf.strings.to_hash_bucket_fast(tf.as_string(integers(m)), 3) + 1),
            lambda m: wrapped(ops.Bucketize(input=m.input("b"), boundaries=[0.0])),
            lambda m: wrapped(integers(m) % 4),
            lambda m: wrapped(tf.maximum(integers(m), 0)),
            lambda m: wrapped(tf.range(tf.shape(m.input("t"))[0])),
        ],
        [
            lambda m: wrapped(integers(m)),
            lambda m: wrapped(looked_up(m, default=-1)),
            lambda m: wrapped(looked_up(m, values=(-1, -2, -3))),
            lambda m: wrapped(in_mutable_table(m)),
            lambda m: wrapped(tf.cast(looked_up(m, values=(2**31, 2**31, 2**31)), tf.int32)),
            lambda m: wrapped(tf.maximum(integers(m), 0) + (2**31 - 1)),
            lambda m: wrapped(integers(m) % -4),
            lambda m: wrapped(tf.range(1, -tf.shape(m.input("t"))[0], -1)),
            lambda m: tf.where((ids := looked_up(m)) < 2, ids + 4, ids),
            lambda m: tf.where((ids := looked_up(m)) < 0, ids + np.int64([1, 2]), ids),
        ],
    ),
    "join_lookups": (
        [
            lambda m: embedded(lambda: looked_up(m)),
            lambda m: embedded(lambda: looked_up(m, shape=("b",))),
            lambda m: embedded(lambda: integers(m, "b", 2) % 4, [(4, 2), (4, 3), (5, 3), (6, 3), (4, 5)]),
        ],
        [
            lambda m: embedded(lambda: m.input("b", 1, dtype=np.int32, high=4)),
            lambda m: embedded(lambda: m.input("b", 1, dtype=np.int32, high=4) % 5),
            lambda m: embedded(lambda: looked_up(m), [(4, 3), (5, 2), (6, 3)]),
        ],
    ),
    "join_scalings": (
        [
            lambda m: scaled(m, lambda x, c: (x - c) / (c * weights(1, 2))),
            lambda m: scaled(m, lambda x, c: c - x, ("b", 1), -1),
        ],
        [
            lambda m: scaled(m, lambda x, c: x - c, axis=0),
            lambda m: scaled(m, lambda x, c: x - c, ("b", 2, 2)),
            lambda m: scaled(m, lambda x, c: x - c, ("b", 100)),
            lambda m: scaled(m, lambda x, c: x - c * weights(2, 1), (2, 2)),
            lambda m: scaled(m, lambda x, c: x - c * weights(2), ("b", 1)),
            lambda m: scaled(m, lambda x, c: c - x if c == 3 else x - c),
        ],
    ),
}


@pytest.mark.parametrize(
    ("rule", "build", "fires"),
    [
        pytest.param(rule, build, fires, id=f"{rule}-{'fires' if fires else 'stays'}-{index}")
        for rule, groups in CASES.items()
        for fires, builds in zip((True, False), groups, strict=True)
        for index, build in enumerate(builds)
    ],
)
def test_rule(rule, build, fires):
    assert bool(compare(build).rules[rule]) == fires


def test_shared_weights_are_stored_once():
    optimized = compare(lambda m: [tf.matmul(m.input(9, 128), WIDE, transpose_b=True) for _ in range(3)])
    assert optimized.ops == {"Placeholder": 3, "Const": 1, "MatMul": 3, "Identity": 3}


def test_tensorflow_can_run_split_groups_with_a_bias():
    """With its own optimizer on, which would fuse a grouped Conv2D and the BiasAdd into a kernel that has no groups."""
    optimized = compare(lambda m: tf.nn.relu(bias_add(compiled_conv(m, 2), weights(8))))
    feed = {"Placeholder:0": noise(1, 6, 7, 8)}
    with tf.Graph().as_default(), v1.Session() as session:
        tf.import_graph_def(optimized.graph_def, name="")
        got = session.run("out:0", feed)
    np.testing.assert_allclose(got, *evaluate_nodes(optimized.graph_def, ["out"], feed), atol=1e-5)


def test_layer_norms_keep_their_epsilon_under_onednn(run_with_onednn):
    def build(m):
        x = m.input("b", "t", 8)
        return [tf.tanh(hugging_face_layer_norm(x)), tf.tanh(older_layer_norm(x * 2))]

    graph_def, feed = compare(build).graph_def, {"Placeholder:0": noise(2, 5, 8) / 100}
    got = run_with_onednn(graph_def, ["out:0", "out_1:0"], feed)
    np.testing.assert_allclose(got, evaluate_nodes(graph_def, ["out", "out_1"], feed), atol=1e-5)


def keras_conv(m, shape, n_groups, n_outputs=32, window=(3, 3), strides=1, padding="VALID", **others):
    convolve = lambda x, w: tf.nn.conv2d(x, w, strides, padding, **others)  # noqa: E731
    convolved = compiled(convolve, m.input(*shape, 16), weights(*window, 16 // n_groups, n_outputs))
    return tf.nn.relu(bias_add(convolved, weights(n_outputs)))


EMPTY_RESULTS = {
    "groups": lambda m: keras_conv(m, ("b", 9, 9), 4),
    "strided depthwise": lambda m: keras_conv(m, ("b", 9, 9), 16, 16, strides=2),
    "more channels": lambda m: keras_conv(m, ("b", 9, 9), 16, padding="SAME"),
    "same shape": lambda m: keras_conv(m, ("b", "t", 9), 4, 16, padding="SAME"),
    "same padding": lambda m: keras_conv(m, ("b", "t", "t"), 2, 8, strides=2, padding="SAME"),
    "short": lambda m: keras_conv(m, ("b", 1, "t"), 2, window=(1, 3)),
    "short depthwise": lambda m: keras_conv(m, ("b", 1, "t"), 16, window=(1, 3), strides=[1, 2]),
    "all known": lambda m: keras_conv(m, (0, 9, 9), 2),
    "dilated and padded": lambda m: keras_conv(
        m, ("b", "t", 9), 2, dilations=2, padding=[[0, 0], [2, 0], [0, 1], [0, 0]]
    ),
    "rows past the end": lambda m: tf.nn.conv2d(m.input("t", 9, 9, 16), weights(3, 3, 16, 8), 1, "VALID")[2:4],
}


@pytest.mark.parametrize("case", EMPTY_RESULTS)
def test_empty_convolutions_keep_their_shape_under_onednn(case, run_with_onednn):
    models = []

    def build(m):
        models.append(m)
        return EMPTY_RESULTS[case](m)

    optimized = compare(build, sizes=({"b": 2, "t": 5}, {"b": 0, "t": 5}, {"b": 2, "t": 2}))
    assert "PartitionedCall" not in optimized.ops
    for feed in models[0].feeds:
        (got,), (expected,) = (
            run_with_onednn(optimized.graph_def, ["out:0"], feed),
            evaluate_nodes(optimized.graph_def, ["out"], feed),
        )
        np.testing.assert_allclose(got, expected, atol=1e-5, strict=True)
