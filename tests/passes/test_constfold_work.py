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
