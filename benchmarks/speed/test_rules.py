"""What a hundred more rules cost if they never match."""

import gc
import itertools
import statistics
import time

import pytest
import tensorflow as tf
import tf_keras as keras

import grappler
from benchmarks.speed import workloads
from grappler.rules import RuleSet, constants, op, tensors

N_RULES = 100
MAX_SHARE = 0.1  # of the default pipeline's time


def idle_rules():
    """Rooted at the commonest ops. A third fail at once, a third on an op deep down, and a third on a constant."""
    x, y, z = tensors("x y z")
    (p,) = constants("p")
    roots = [op.Relu, op.Sin, op.Sigmoid, lambda t: t * y, lambda t: t + y, lambda t: op.BiasAdd(t, y)]
    middles = [op.Sin, lambda t: t + z, lambda t: t * p, lambda t: op.MatMul(t, z), lambda t: op.Relu(t + z)]
    rare_ops = itertools.cycle([op.Lgamma, op.Atanh, op.Sinh, op.Digamma, op.Asin, op.Tan, op.Erfinv])
    shapes = itertools.cycle(itertools.product(middles, roots))
    rules = RuleSet("idle")
    for index, (middle, root) in zip(range(N_RULES), shapes, strict=False):
        if (kind := index * 3 // N_RULES) == 0:
            pattern = root(next(rare_ops)(x))
        elif kind == 1:
            pattern = root(middle(op.Relu(next(rare_ops)(x))))
        else:
            pattern = root(middle(x + (1234.5 + index)))
        rules.add(f"idle_{index}", pattern, x)
    return rules


def synthetic(scale):
    return workloads.residual(scale.pick(100_000, 500)), ["out"]


def resnet50(_scale):
    with tf.Graph().as_default() as graph:
        output = keras.applications.ResNet50(weights=None).output
    return graph.as_graph_def().SerializeToString(), [output.name]


def cpu_seconds(work):
    gc.collect()
    start = time.process_time()
    work()
    return time.process_time() - start


@pytest.mark.parametrize("make", [synthetic, pytest.param(resnet50, marks=pytest.mark.large)])
def test_rules_that_never_match(benchmark, scale, make):
    (model, fetch), rules = make(scale), idle_rules()

    def run(*rule_sets):
        return grappler.optimize(model, rules=rule_sets, fetch=fetch)

    result = benchmark.pedantic(run, [rules])
    assert result.to_bytes() == run().to_bytes()
    report = result.report
    runs = [entry for entry in report["passes"] if entry["name"] == rules.name]
    assert runs and not any(entry["rules"] for entry in runs)
    assert report["nodes_after"] < report["nodes_before"]
    # The two runs of a pair meet the same load. The best times of each would come from different spells.
    pairs = [(cpu_seconds(run), cpu_seconds(lambda: run(rules))) for _ in range(scale.pick(75, 1))]
    share = statistics.median(with_rules / without for without, with_rules in pairs) - 1
    benchmark.extra_info.update(cpu_seconds=min(pairs)[0], share=share)
    assert scale.is_tiny or share < MAX_SHARE
