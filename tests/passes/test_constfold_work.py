"""A fold has a budget of work as well as of size."""

import numpy as np
import pytest
import tensorflow as tf

import grappler
from support.graphs import new_graph


@pytest.mark.parametrize(
    ("dtype", "size", "is_folded"),
    [(np.int32, 256, True), (np.int32, 512, False), (np.float32, 512, True), (np.float32, 1400, False)],
)
def test_a_product_stays_if_it_takes_too_long(dtype, size, is_folded):
    with new_graph() as graph:
        tf.matmul(np.full((size, size), 2, dtype), np.eye(size, dtype=dtype), name="product")
    explanation = grappler.explain(graph.as_graph_def(), "product", fetch=["product"])
    assert ("is folded into a constant" in explanation) == is_folded
    assert ("more than 4,294,967,296 operations" in explanation) != is_folded


def ones(*shape):
    return np.ones(shape, np.float32)


SLOW = {
    "Conv2D": lambda n: tf.nn.conv2d(ones(1, n, n, 1), ones(2, 2, 1, 1), 1, "VALID", name="slow"),
    "Erf": lambda n: tf.math.erf(ones(n, n), name="slow"),
    "TopKV2": lambda n: tf.math.top_k(ones(n, n), name="slow"),
    "SegmentSum": lambda n: tf.math.segment_sum(ones(n, n), np.zeros(n, np.int32), name="slow"),
}


@pytest.mark.parametrize(("size", "is_folded"), [(32, True), (2100, False)])
@pytest.mark.parametrize("op", SLOW)
def test_other_slow_ops_stay_too(op, size, is_folded):
    with new_graph() as graph:
        SLOW[op](size)
        tf.identity(graph.get_tensor_by_name("slow:0"), "out")
    explanation = grappler.explain(graph.as_graph_def(), "slow", fetch=["out"])
    assert ("more than 4,294,967,296 operations" in explanation) != is_folded
    assert ("is folded into a constant" in explanation) == is_folded
