"""Values that the core computes itself, and those that only pass from one fold to the next."""

import tracemalloc

import numpy as np
import pytest
import tensorflow as tf

import grappler
from grappler.passes.constfold.evaluation import CORE_ARITHMETIC
from support.graphs import check, floats, new_graph, noise, ops

PASSES = ["constfold"]
VALUES = {
    "float32": [0.0, -0.0, 0.1, -3.0, 1e-20, 3e38, 1e-40, np.inf, np.nan],
    "int32": [0, -1, 7, 2**31 - 1, -(2**31)],
    "int64": [0, -1, 2**40 + 1, 2**63 - 1, -(2**63)],
}


@pytest.mark.parametrize("dtype", VALUES)
@pytest.mark.parametrize("op", CORE_ARITHMETIC)
def test_core_computes_what_tensorflow_does(op, dtype):
    values = np.array(VALUES["float32" if op == "RealDiv" else dtype], "float32" if op == "RealDiv" else dtype)
    some = values[1:4]
    pairs = [(x, y) for x in values for y in values]
    pairs += [(some, some[::-1]), (some, some[1]), (some[1], some[None]), (some, some[:, None]), (some[:1], some)]
    pairs += [(np.full(size, some[1]), some[2]) for size in (0, 128, 129, 256, 257)]
    with new_graph():
        outputs = [getattr(ops, op)(x=x, y=y) for x, y in pairs]
        n_left = check(outputs, passes=PASSES).ops[op]
    assert n_left < len(pairs) / 2 if values.dtype.kind == "f" else n_left == 0


def test_filled_constant_is_read_whole():
    with new_graph():
        outputs = [tf.constant(-2, dtype, [2, 3]) * 3 for dtype in (tf.float32, tf.int32, tf.int64)]
        assert "Mul" not in check(outputs, passes=PASSES).ops


def test_large_value_serves_both_a_fold_and_a_node_that_stays():
    with new_graph():
        x, middle = floats(), tf.constant(noise(64, 64)) + 1.0
        outputs = [x * middle, tf.reduce_max(middle), tf.identity(tf.constant(noise(64, 65)) * 2.0) - 1.0]
        assert check(outputs, {x: 2.0}, passes=PASSES).ops.keys() == {"Placeholder", "Const", "Mul", "Identity"}


def test_chain_holds_few_of_its_values_at_once():
    with new_graph() as graph:
        value = tf.constant(weights := noise(512, 512))
        for step in range(40):
            value += float(step)
        tf.multiply(floats(), value, "out")
    data = graph.as_graph_def().SerializeToString()
    grappler.optimize(data, fetch="out")  # so that imports do not count
    tracemalloc.start()
    try:
        result = grappler.optimize(data, fetch="out")
        _, peak = tracemalloc.get_traced_memory()
    finally:
        tracemalloc.stop()
    assert result.report["nodes_after"] == 3
    assert peak < 8 * weights.nbytes
