"""Optimize a small graph with the serving target's rewrites of layers, and compare the answers."""

import numpy as np
import tensorflow as tf

from grappler.targets.serving.layers import PASSES
from grappler.verification.runtime import unoptimized_session
from support.extra_passes import optimize_with
from support.graphs import Optimized, assert_same, new_graph, noise, v1


class Model:
    """Makes placeholders, and one feed for each dict of `sizes`."""

    def __init__(self, sizes):
        self.feeds, self._sizes = [{} for _ in sizes], sizes

    def input(self, *shape, dtype=np.float32, high=None):
        """A size is a number, or the letter of one in `sizes`."""
        tensor = v1.placeholder(dtype, [size if isinstance(size, int) else None for size in shape])
        for feed, sizes in zip(self.feeds, self._sizes, strict=True):
            values = noise(*(sizes.get(size, size) for size in shape), seed=len(feed))
            feed[tensor.name] = (values if high is None else np.abs(values) * high).astype(dtype)
        return tensor


def compare(build, sizes=({"b": 2, "t": 5}, {"b": 1, "t": 1}), tolerance=1e-5, **options):
    """`build` makes the outputs from a Model. A second optimization must find nothing to do."""
    with new_graph() as graph:
        model = Model(sizes)
        fetch = [tf.identity(output, "out").name for output in tf.nest.flatten(build(model))]
        init = [table.name for table in graph.get_collection(v1.GraphKeys.TABLE_INITIALIZERS)]
    options |= {"fetch": [*fetch, *options.get("fetch", ())], "feed": list(model.feeds[0]), "keep": init}
    original = graph.as_graph_def()
    optimized = Optimized(optimize_with(PASSES, original, **options))
    answers = []
    for graph_def in (original, optimized.graph_def):
        with unoptimized_session(graph_def) as session:
            session.run(init)
            answers.append([session.run(options["fetch"], feed) for feed in model.feeds])
    assert_same(*answers, tolerance)
    data = optimized.result.to_bytes()
    assert optimize_with(PASSES, data, **options).to_bytes() == data
    return optimized


def weights(*shape, seed=0):
    return noise(*shape, seed=seed) / np.float32(np.sqrt(shape[0]))
