"""Races against TensorFlow's Grappler, in the same run and for as many rounds."""

import time
from functools import cache, partial
from typing import Any, NamedTuple

import tensorflow as tf
from tensorflow.python.grappler import tf_optimizer

import grappler
from benchmarks.speed import workloads
from grappler import protos

MAX_ROUNDS = 5
MAX_SECONDS = 2  # after which no new round starts,
MAX_SECONDS_OF_FIRST = 10  # but for the second: the first finds the memory cold


class Outcome(NamedTuple):
    data: bytes
    report: dict
    peer: Any  # its GraphDef


def optimize(data, **options):
    """All that a command does, but for reading and writing files."""
    result = grappler.optimize(data, **options)
    return result.to_bytes(), result.report


def peer_job(data, fetch, passes=None):
    """These passes once, or the default pipeline without its fusions into private ops."""
    config, meta_graph = tf.compat.v1.ConfigProto(), tf.compat.v1.MetaGraphDef()
    rewriter = config.graph_options.rewrite_options
    rewriter.min_graph_nodes, rewriter.remapping = -1, rewriter.OFF
    if passes:
        rewriter.optimizers.extend(passes)
        rewriter.meta_optimizer_iterations, rewriter.disable_tfg_optimizer = rewriter.ONE, True
    meta_graph.graph_def.ParseFromString(data)
    meta_graph.collection_def["train_op"].node_list.value.extend(fetch)
    return partial(tf_optimizer.OptimizeGraph, config, meta_graph, verbose=False)


def in_turns(jobs, max_rounds):
    """Each job's best seconds, each job's last result, and the number of rounds."""
    rounds, results = [], [None] * len(jobs)
    while len(rounds) < max_rounds and sum(map(sum, rounds)) < (
        MAX_SECONDS if len(rounds) > 1 else MAX_SECONDS_OF_FIRST
    ):
        rounds.append([])
        for index, job in enumerate(jobs):
            results[index] = None  # freeing it is not timed
            start = time.perf_counter()
            results[index] = job()
            rounds[-1].append(time.perf_counter() - start)
    return list(map(min, zip(*rounds, strict=True))), results, len(rounds)


@cache
def _warm_up():
    """A slow race has one round, which must not pay for either side's start."""
    optimize(data := workloads.layers(100), fetch=["out"])
    peer_job(data, ["out"])()


def race(benchmark, scale, data, fetch, passes=None):
    """Bytes in to bytes and the report out, beside TensorFlow and beside protobuf's own round trip."""
    _warm_up()
    jobs = [
        partial(optimize, data, fetch=fetch, passes=passes),
        peer_job(data, fetch, passes),
        lambda: len(protos.GraphDef.FromString(data).SerializeToString()),
    ]
    (ours, theirs, floor), (result, peer, _), n_rounds = benchmark.pedantic(in_turns, (jobs, scale.pick(MAX_ROUNDS, 1)))
    outcome = Outcome(*result, peer)
    benchmark.extra_info.update(
        seconds=ours,
        tensorflow_seconds=theirs,
        times_as_fast=theirs / ours,
        protobuf_seconds=floor,
        rounds=n_rounds,
        nodes=outcome.report["nodes_before"],
        nodes_left=outcome.report["nodes_after"],
        tensorflow_nodes_left=len(peer.node) + sum(len(function.node_def) for function in peer.library.function),
    )
    return outcome
