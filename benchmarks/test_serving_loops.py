"""What each loop rewrite of --target serving gains in TensorFlow, beside the frozen model without it."""

import contextlib
import io
import statistics
import time
from dataclasses import replace

import keras
import numpy as np
import pytest
import tensorflow as tf

from grappler.targets.serving.loops import PASSES, LoopPass
from support.extra_passes import optimize_with

v1 = tf.compat.v1
N_STEPS, N_FEATURES, N_UNITS = 100, 128, 64

UNROLLED = LoopPass(makes_blocks=False)
FUNCTIONAL = replace(UNROLLED, unrolled_steps=1)
HOISTED = replace(FUNCTIONAL, keeps_functional=False)
# By rule: the layer, whether it is masked, and the passes without and with the rule.
ROWS = {
    "hoist_out_of_loop": ("GRU", False, (), (HOISTED,)),
    "keep_loop_functional": ("GRU", False, (HOISTED,), (FUNCTIONAL,)),
    "unroll_loop": ("GRU", False, (FUNCTIONAL,), (UNROLLED,)),
    "make_block_lstm": ("LSTM", False, (UNROLLED, PASSES[1]), PASSES),
    "make_block_lstm-masked": ("LSTM", True, (UNROLLED, PASSES[1]), PASSES),
}


def export(layer, is_masked, folder):
    x = keras.Input((N_STEPS, N_FEATURES), name="x")
    outputs = getattr(keras.layers, layer)(N_UNITS, return_sequences=True)(
        keras.layers.Masking()(x) if is_masked else x
    )
    with contextlib.redirect_stdout(io.StringIO()):
        keras.Model(x, outputs).export(str(folder))


def serve(result):
    with tf.Graph().as_default():
        tf.import_graph_def(result.to_graph_def(v1.GraphDef), name="")
        session = v1.Session(config=v1.ConfigProto(intra_op_parallelism_threads=1, inter_op_parallelism_threads=1))
    return session.make_callable(*result.report["outputs"].values(), ["x:0"])


def cpu_seconds(model, x):
    start, n_calls = time.process_time(), 0
    while time.process_time() - start < 0.1:
        model(x)
        n_calls += 1
    return (time.process_time() - start) / n_calls


@pytest.mark.parametrize("row", ROWS)
def test_rewrite_pays(row, benchmark, tmp_path):
    layer, is_masked, *passes = ROWS[row]
    export(layer, is_masked, tmp_path)
    results = [optimize_with(each, tmp_path, freeze=True, signature="serving_default") for each in passes]
    assert any(row.partition("-")[0] in run["rules"] for run in results[1].report["passes"])
    before, after = map(serve, results)
    x = np.random.default_rng(0).normal(size=(1, N_STEPS, N_FEATURES)).astype(np.float32)  # no step is masked
    np.testing.assert_allclose(after(x), before(x), atol=1e-5)

    benchmark(after, x)
    speed_up = statistics.median(cpu_seconds(before, x) / cpu_seconds(after, x) for _ in range(9))
    benchmark.extra_info["speed_up"] = speed_up
    assert speed_up > 1
