"""TensorFlow's Grappler, timed in the same run as we are."""

import time
from importlib.util import find_spec

import grappler
from grappler import protos


def seconds_of(work, rounds=1):
    best = float("inf")
    for _ in range(rounds):
        start = time.perf_counter()
        work()
        best = min(best, time.perf_counter() - start)
    return best


def peer_seconds(data, fetch, passes=None):
    """These passes once, or the default pipeline without its fusions into private ops."""
    import tensorflow as tf
    from tensorflow.python.grappler import tf_optimizer

    config, meta_graph = tf.compat.v1.ConfigProto(), tf.compat.v1.MetaGraphDef()
    rewriter = config.graph_options.rewrite_options
    rewriter.min_graph_nodes, rewriter.remapping = -1, rewriter.OFF
    if passes:
        rewriter.optimizers.extend(passes)
        rewriter.meta_optimizer_iterations, rewriter.disable_tfg_optimizer = rewriter.ONE, True
    meta_graph.graph_def.ParseFromString(data)
    meta_graph.collection_def["train_op"].node_list.value.extend(fetch)
    return seconds_of(lambda: tf_optimizer.OptimizeGraph(config, meta_graph, verbose=False))


def race(benchmark, data, fetch, passes=None):
    """Bytes in to bytes out, beside protobuf's own round trip and, where it is installed, TensorFlow."""
    benchmark.pedantic(lambda: grappler.optimize(data, fetch=fetch, passes=passes).to_bytes(), rounds=5)
    ours = benchmark.stats["min"]
    floor = seconds_of(lambda: protos.GraphDef.FromString(data).SerializeToString(), 3)
    benchmark.extra_info.update(seconds=ours, protobuf_seconds=floor)
    if find_spec("tensorflow"):
        theirs = peer_seconds(data, fetch, passes)
        benchmark.extra_info.update(tensorflow_seconds=theirs, times_as_fast=theirs / ours)
