"""Each pass that TensorFlow has too, and the whole pipeline, on synthetic graphs."""

import pytest

from benchmarks.speed.cases import CASES
from benchmarks.speed.peer import race
from grappler import protos

N_TINY_NODES = 200


def sizes(first, *larger):
    return [first, *(pytest.param(size, marks=pytest.mark.large) for size in larger)]


def race_case(benchmark, scale, case, n_nodes):
    original = case.workload(scale.pick(n_nodes, N_TINY_NODES))
    outcome = race(benchmark, scale, original, **case.options)
    case.assert_done(outcome.report)
    return original, outcome


def needed_ops(graph):
    """Some of TensorFlow's passes leave what they bypass to the pruner."""
    nodes, names = {node.name: node for node in graph.node}, ["out"]
    seen = set(names)
    for name in names:
        names += (found := {text.lstrip("^").partition(":")[0] for text in nodes[name].input} - seen)
        seen |= found
    in_functions = [node.op for function in graph.library.function for node in function.node_def]
    return [nodes[name].op for name in names] + in_functions


@pytest.mark.parametrize("n_nodes", sizes(1_000, 10_000, 100_000, 1_000_000))
def test_pruning(benchmark, scale, n_nodes):
    """The largest would take minutes to run, so the result has to be the one that TensorFlow gives."""
    _, outcome = race_case(benchmark, scale, CASES["pruning-residual"], n_nodes)
    ours, theirs = (
        {node.name: (node.op, *node.input) for node in graph.node}
        for graph in (protos.GraphDef.FromString(outcome.data), outcome.peer)
    )
    is_same = ours == theirs  # outside the assertion, which would list the differences
    assert is_same


@pytest.mark.parametrize("n_nodes", sizes(1_000, 3_000, 10_000))
def test_default_pipeline(benchmark, scale, n_nodes):
    original, outcome = race_case(benchmark, scale, case := CASES["default-layers"], n_nodes)
    case.assert_right(original, outcome.data)


@pytest.mark.parametrize(
    ("name", "n_nodes"),
    [
        ("default-many_functions", 4_200),
        ("default-many_bodies", 4_200),
        ("function-nested_calls", 1_000),
        ("debug_stripper-checks", 5_000),
        ("loop-constant_branches", 5_000),
        ("dependency-ordered_updates", 5_000),
        ("constfold-constant_chain", 5_000),
        ("constfold-constant_roots", 5_000),
        ("common_subgraph_elimination-equal_constants", 5_000),
        ("arithmetic-double_negations", 5_000),
    ],
)
def test_case(benchmark, scale, name, n_nodes):
    original, outcome = race_case(benchmark, scale, case := CASES[name], n_nodes)
    case.assert_right(original, outcome.data)
    assert needed_ops(outcome.peer).count(case.op) < outcome.report["ops_before"][case.op], "TensorFlow was idle"
