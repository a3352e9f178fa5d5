"""Build a small graph, optimize it, and check by running both that the answers are the same."""

from collections import Counter
from contextlib import contextmanager

import numpy as np
import tensorflow as tf

import grappler
from grappler.testing import evaluate_fetch_nodes

v1 = tf.compat.v1
ops = tf.raw_ops


@contextmanager
def new_graph(control_flow_v2=True):
    was_enabled = v1.control_flow_v2_enabled()
    (v1.enable_control_flow_v2 if control_flow_v2 else v1.disable_control_flow_v2)()
    try:
        with tf.Graph().as_default() as graph:
            yield graph
    finally:
        (v1.enable_control_flow_v2 if was_enabled else v1.disable_control_flow_v2)()


def floats(shape=(), name="x"):
    return v1.placeholder(tf.float32, shape, name)


def flag(name="p"):
    return v1.placeholder(tf.bool, (), name)


def noise(*shape, seed=0):
    return np.random.default_rng([seed, *shape]).uniform(-1, 1, shape).astype(np.float32)


class Optimized:
    def __init__(self, result):
        self.result = result
        self.graph_def = result.to_graph_def(v1.GraphDef)
        self.nodes = {node.name: node for node in self.graph_def.node}
        self.top_ops = Counter(node.op for node in self.graph_def.node)
        self.ops = Counter(result.report["ops_after"])  # in function bodies too
        self.rules = sum((Counter(run["rules"]) for run in result.report["passes"]), Counter())

    def inputs(self, name):
        return list(self.nodes[name].input)


def assert_same(expected, actual, tolerance=0):
    """The two have the same dtypes, shapes and bits. All NaNs count as one.

    With a `tolerance`, each float may be off by that fraction of itself, or of 1 if it is smaller: the terms of a sum
    that cancels are about that large in these tests. Infinities and NaNs must still be equal.
    """
    for want, got in zip(tf.nest.flatten(expected), tf.nest.flatten(actual), strict=True):
        want, got = np.asarray(want), np.asarray(got)
        assert (want.dtype, want.shape) == (got.dtype, got.shape)
        if want.dtype.kind == "c":
            assert_same([want.real, want.imag], [got.real, got.imag], tolerance)
        elif want.dtype.kind == "f" or "float" in want.dtype.name:  # numpy gives bfloat16 no kind
            _assert_same_floats(want.astype(np.float64), got.astype(np.float64), tolerance)
        else:
            np.testing.assert_array_equal(got, want)


def _assert_same_floats(want, got, tolerance):
    is_same = (np.isnan(want) & np.isnan(got)) | (want.view(np.uint64) == got.view(np.uint64))
    if tolerance:
        with np.errstate(invalid="ignore"):
            is_near = np.abs(got - want) <= tolerance * np.maximum(np.abs(want), 1)
        is_same |= is_near & np.isfinite(want) & (want != got)  # what is equal and not the same is a zero's sign
    assert is_same.all(), f"expected {want[~is_same]}, got {got[~is_same]}"


def check(outputs, feeds=({},), *, init=(), tolerance=0, **options):
    """Optimize the graph of `outputs` with these options, and compare the two on each feed dict.

    Each output is fetched through an Identity named out, out_1, ..., so that it is free to be rewritten.
    The answers must have the same bits, unless a `tolerance` is given: see `assert_same`.
    `init` ops run before each feed. A second optimization, if by default passes, must change nothing.
    """
    outputs = tf.nest.flatten(outputs)
    with outputs[0].graph.as_default() as graph:
        fetch = [tf.identity(output, "out").name for output in outputs]
    feeds = [
        {tensor.name: value for tensor, value in feed.items()}
        for feed in ([feeds] if isinstance(feeds, dict) else feeds)
    ]
    init_ops = [op.name for op in init]
    options |= {"fetch": [*fetch, *options.get("fetch", ())], "feed": sorted({name for feed in feeds for name in feed})}
    options["keep"] = [*init_ops, *options.get("keep", ())]

    original = graph.as_graph_def()
    optimized = Optimized(grappler.optimize(original, **options))
    for feed in feeds:
        items = (
            grappler.GrapplerItem(graph=graph_def, fetch=options["fetch"], feed=list(feed.items()), init_ops=init_ops)
            for graph_def in (original, optimized.graph_def)
        )
        assert_same(*map(evaluate_fetch_nodes, items), tolerance)
    if "passes" not in options:
        data = optimized.result.to_bytes()
        assert grappler.optimize(data, **options).to_bytes() == data
    return optimized
