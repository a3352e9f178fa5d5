"""Each Decline in the passes is reached, and `explain` prints it."""

import ast
from pathlib import Path

import numpy as np
import pytest
import tensorflow as tf

import grappler
from support.graphs import floats, new_graph, ops, v1


def given(dtype, shape=None):
    return v1.placeholder(dtype, shape)


def computed_shape(tensor):
    return tf.stack([tf.shape(tensor)[1], tf.shape(tensor)[0]])


CASES = {
    "the constants differ in shape": lambda: given(tf.int32) + [1, 2] + [[1], [2]],  # noqa: RUF005
    "the sum of the constants is no bias": lambda: tf.nn.bias_add(floats([2, 1]), [1.0]) + np.float32([1, 2]),
    "the combined constant is out of range": lambda: floats() * 1e30 * 1e30,
    "its terms may differ in shape": lambda: floats([2, 3]) + floats([3]) + floats([2, 3]),
    "the first cast may lose something": lambda: tf.cast(tf.cast(floats(), tf.int32), tf.float32),
    "a float overflows or rounds in its own way": lambda: tf.cast(tf.cast(given(tf.int16), tf.float32), tf.int8),
    "they are no permutations of one rank": lambda: tf.transpose(tf.transpose(floats(None), [-1, 0]), [1, 0]),
    "its flag would also conjugate": lambda: ops.BatchMatMulV2(
        x=tf.transpose(given(tf.complex64), [0, 2, 1]), y=given(tf.complex64)
    ),
    "no constant describes its shape": lambda: tf.expand_dims(tf.expand_dims(floats([None, None]), 0), 0),
    "the reciprocal is out of range": lambda: floats() / 3e38,
    "its target has an unknown shape in more than one dimension": lambda: tf.reshape(
        matrix := floats([None, None]), computed_shape(matrix)
    ),
    "its result has an unknown shape": lambda: given(tf.int32, [None]) * 0,
}
SOURCES = ["passes/arithmetic", "passes/constfold", "passes/shape", "passes/debug_stripper.py", "rewrite"]


@pytest.mark.parametrize("reason", CASES)
def test_it_is_reached(reason):
    with new_graph() as graph:
        name = CASES[reason]().op.name
    assert reason in grappler.explain(graph.as_graph_def(), name, fetch=[name], aggressive=True)


def test_each_has_a_case():
    places = [Path(grappler.__file__).parent / source for source in SOURCES]
    files = [file for place in places for file in (place.rglob("*.py") if place.is_dir() else [place])]
    calls = [node for file in files for node in ast.walk(ast.parse(file.read_text())) if isinstance(node, ast.Call)]
    reasons = [call.args[0] for call in calls if getattr(call.func, "id", None) == "Decline"]
    assert {reason.value for reason in reasons if isinstance(reason, ast.Constant)} == CASES.keys()
