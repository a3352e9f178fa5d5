"""What each rewrite of layers gains in TensorFlow, beside the same optimized graph without it.

TensorFlow reads its oneDNN setting once, so this file also runs as the process that times a pair of graphs.
"""

import os
import statistics
import subprocess
import sys
import time
from pathlib import Path

import numpy as np
import pytest
import tensorflow as tf

v1, bias_add = tf.compat.v1, tf.nn.bias_add
N_PAIRS, SECONDS_EACH = 15, 0.03
RANDOM = np.random.default_rng(0)


def weights(*shape):
    return (RANDOM.standard_normal(shape) / np.sqrt(shape[0])).astype(np.float32)


def repeated(layer, n_times=4):
    return lambda x: x if not n_times else repeated(layer, n_times - 1)(layer(x))


def convolution(n_groups, side, is_compiled=True):
    def layer(x):
        n_channels = x.shape[-1]
        convolve = tf.function(lambda x, w: tf.nn.conv2d(x, w, 1, "SAME"), jit_compile=is_compiled, autograph=False)
        return convolve(x, weights(side, side, n_channels // n_groups, n_channels))

    return layer


def dense(x, n_outputs):
    return bias_add(tf.tensordot(x, weights(x.shape[-1], n_outputs), 1), weights(n_outputs))


def feed_forward(x):
    return x + dense(tf.nn.gelu(dense(x, 4 * x.shape[-1])), x.shape[-1])


def encoder_layer(x):
    q, k, v = (tf.einsum("btc,cnh->btnh", x, weights(384, 6, 64)) for _ in range(3))
    attended = tf.einsum("bnts,bsnh->btnh", tf.nn.softmax(tf.einsum("btnh,bsnh->bnts", q, k) / 8), v)
    return feed_forward(layer_norm(x + tf.einsum("btnh,nhc->btc", attended, weights(6, 64, 384))))


def layer_norm(x):
    mean, variance = tf.nn.moments(x, [2], keepdims=True)
    return tf.nn.batch_normalization(x, mean, variance, weights(x.shape[-1]), weights(x.shape[-1]) + 1, 1e-6)


def fused_layer_norm(x):
    n_rows, width = tf.reduce_prod(tf.shape(x)[:2]), x.shape[-1]
    ones, zeros = tf.fill([n_rows], 1.0), tf.fill([n_rows], 0.0)
    rows, _, _ = v1.nn.fused_batch_norm(tf.reshape(x, [1, n_rows, width, 1]), ones, zeros, data_format="NCHW")
    return tf.reshape(rows, tf.shape(x)) * (weights(width) + 1) + weights(width)


def tied(project):
    def model(x):
        table = tf.constant(weights(8000, 384))
        return project(tf.gather(table, tf.argmax(x, -1)), table)

    return model


def embeddings(x, wraps=False):
    ids = [tf.raw_ops.Bucketize(input=column, boundaries=[-1.0, 0.0, 1.0]) for column in tf.unstack(x, axis=1)]
    ids = [tf.where(each < 0, each + 4, each) if wraps else each for each in ids]
    return tf.concat([tf.gather(weights(4, 32), each) for each in ids], 1)


def normalized_numbers(x):
    return tf.concat([(column - weights(1)) / (weights(1) + 5) for column in tf.split(x, x.shape[1], 1)], 1)


# By row: the shape of the input and the model. The rule is what comes before any slash.
ROWS = {
    "inline_compiled_convolution/depthwise": ((1, 24, 24, 96), convolution(96, 7)),
    "inline_compiled_convolution/4 groups": ((1, 14, 14, 256), convolution(4, 3)),
    "inline_compiled_convolution/32 groups": ((1, 24, 24, 128), convolution(32, 3)),
    "make_depthwise": ((1, 24, 24, 96), convolution(96, 7, is_compiled=False)),
    "select_rows_early/logits": ((1, 16, 384), lambda x: dense(x, 8000)[:, -1]),
    "select_rows_early/encoder": ((1, 32, 384), lambda x: encoder_layer(x)[:, 0]),
    "store_weights_transposed": ((1, 16, 384), lambda x: tf.matmul(x, weights(8000, 384), transpose_b=True)),
    "multiply_tied_weights_from_the_left": ((1, 16, 8), tied(lambda x, table: tf.matmul(x, table, transpose_b=True))),
    "drop_batch_of_one": ((1, 16, 8), tied(lambda x, table: tf.matmul(x, tf.stack([table]), transpose_b=True))),
    "store_tied_weights_twice": ((16, 8), tied(lambda x, table: x @ tf.transpose(table))),
    "store_einsum_weights_in_order": ((1, 16, 384), lambda x: tf.einsum("btd,ndh->btnh", x, weights(24, 384, 64))),
    "flatten_product": ((16, 2, 384), repeated(lambda x: tf.nn.relu(bias_add(x @ weights(384, 384), weights(384))))),
    "add_bias_before_reshape": ((1, 576, 96), repeated(feed_forward, 2)),
    "activate_before_reshape": ((1, 576, 96), repeated(feed_forward, 2)),
    "write_gelu_with_erf": ((1, 32, 384), repeated(feed_forward, 2)),
    "shorten_layer_norm": ((1, 32, 384), repeated(layer_norm, 8)),
    "write_out_layer_norm": ((1, 32, 384), repeated(fused_layer_norm, 8)),
    "broadcast_colors_by_lines": ((1, 160, 160, 3), lambda x: (x - weights(3)) / (weights(3) + 5)),
    "drop_wrap_of_negative_ids": ((1, 20), lambda x: embeddings(x, wraps=True)),
    "join_lookups": ((1, 20), embeddings),
    "join_scalings": ((1, 13), normalized_numbers),
}
# Where TensorFlow does the same work for both forms, by the value of TF_ENABLE_ONEDNN_OPTS.
NO_GAIN = {
    ("make_depthwise", "1"),
    ("flatten_product", "1"),
    ("activate_before_reshape", "0"),
    ("add_bias_before_reshape", "0"),
}
# Rows in which both graphs read their weights from variables, as from the checkpoint that large ones go into.
FROM_VARIABLES = {"store_tied_weights_twice", "drop_batch_of_one", "store_einsum_weights_in_order"}
MIN_VARIABLE_BYTES = 256 << 10


def passes_without(rule):
    from grappler.rewrite.rule_set import RuleSet
    from grappler.rewrite.runner import RulePass
    from grappler.targets.serving.layers import PASSES

    def thinned(rules):
        others = RuleSet(rules.name)
        others._rules = [other for other in rules._rules if other.name != rule]
        return RulePass(others)

    whole_pass = "grouped_convolutions" if rule in ("inline_compiled_convolution", "make_depthwise") else rule
    return [thinned(p.rule_set) if isinstance(p, RulePass) else p for p in PASSES if p.name != whole_pass]


def write_pair(row, folder):
    from grappler.targets.serving.layers import PASSES
    from support.extra_passes import optimize_with

    (shape, model), rule = ROWS[row], row.partition("/")[0]
    with tf.Graph().as_default() as graph:
        tf.identity(model(v1.placeholder(tf.float32, (None, *shape[1:]), "x")), "y")
    for name, passes in (("before", passes_without(rule)), ("after", PASSES)):
        result = optimize_with(passes, graph.as_graph_def(), fetch=["y"])
        assert any(rule in run["rules"] for run in result.report["passes"]) == (name == "after")
        (folder / name).write_bytes(result.to_bytes())


@pytest.fixture(scope="module", params=["0", "1"], ids=["oneDNN off", "oneDNN on"])
def timer(request):
    environment = os.environ | {"TF_ENABLE_ONEDNN_OPTS": request.param, "OMP_NUM_THREADS": "1"}
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE}
    with subprocess.Popen([sys.executable, __file__], env=environment, text=True, **pipes) as process:
        yield request.param, process


@pytest.mark.parametrize("row", ROWS)
def test_rewrite_pays(row, timer, benchmark, tmp_path):
    setting, process = timer
    write_pair(row, tmp_path)

    def race():
        print(row, tmp_path, sep="\t", file=process.stdin, flush=True)
        return map(float, process.stdout.readline().split())

    speed_up, error = benchmark.pedantic(race)
    benchmark.extra_info["speed_up"] = speed_up
    assert error < 1e-4
    assert speed_up > (0.95 if (row, setting) in NO_GAIN else 1)


def serve(path, from_variables):
    """With TensorFlow's own optimizer on, and one thread."""
    graph_def = v1.GraphDef.FromString(path.read_bytes())
    large = [node for node in graph_def.node if from_variables and node.ByteSize() > MIN_VARIABLE_BYTES]
    with tf.Graph().as_default():
        variables = {node.name: tf.Variable(tf.make_ndarray(node.attr["value"].tensor)).value() for node in large}
        tf.import_graph_def(graph_def, variables, name="")
        session = v1.Session(config=v1.ConfigProto(intra_op_parallelism_threads=1, inter_op_parallelism_threads=1))
        session.run(v1.global_variables_initializer())
    return session.make_callable("y:0", ["x:0"])


def cpu_seconds(model, x):
    start, n_calls = time.process_time(), 0
    while time.process_time() - start < SECONDS_EACH:
        model(x)
        n_calls += 1
    return (time.process_time() - start) / n_calls


if __name__ == "__main__":
    for line in sys.stdin:
        row, folder = line.rstrip("\n").split("\t")
        before, after = (serve(Path(folder, name), row in FROM_VARIABLES) for name in ("before", "after"))
        x = np.random.default_rng(0).standard_normal(ROWS[row][0], np.float32)
        error = np.abs(after(x) - (expected := before(x))).max() / np.abs(expected).max()
        print(
            statistics.median(cpu_seconds(before, x) / cpu_seconds(after, x) for _ in range(N_PAIRS)), error, flush=True
        )
