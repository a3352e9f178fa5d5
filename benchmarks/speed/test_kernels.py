"""Each kernel alone, on 100,000 nodes. tests/core compares each with a plain Python version."""

import sys

import numpy as np
import pytest

from benchmarks.speed import workloads
from grappler import protos
from grappler.functions.module import Module
from grappler.graph.catalog import Catalog
from grappler.graph.core import Edit
from grappler_core import prune
from grappler_core.bypass import bypass_idle_nodes
from grappler_core.emit import emit
from grappler_core.flags import NAMED
from grappler_core.numbering import number_values
from grappler_core.reduction import find_redundant_controls
from grappler_core.scan import NodeIndex, scan_graph


@pytest.fixture(scope="module")
def n_nodes(scale):
    return scale.pick(100_000, 500)


@pytest.fixture
def timed(benchmark, scale):
    def best_of_some(kernel, *arguments):
        result = benchmark.pedantic(kernel, arguments, rounds=scale.pick(20, 1))
        if benchmark.enabled:
            benchmark.extra_info["milliseconds"] = benchmark.stats["min"] * 1000
        return result

    return best_of_some


def load(data):
    graph = Module(memoryview(data)).top.graph
    return graph.marked({graph.find("out"): NAMED})


@pytest.fixture(scope="module")
def data(n_nodes):
    return workloads.residual(n_nodes)


@pytest.fixture(scope="module")
def graph(data):
    return load(data)


@pytest.fixture(scope="module")
def needed(data):
    """The ops of the nodes behind `out`, by name."""
    names, ops = {"out"}, {}
    for node in reversed(protos.GraphDef.FromString(data).node):
        if node.name in names:
            names.update(node.input)
            ops[node.name] = node.op
    return ops


@pytest.fixture(scope="module")
def pruned_names(needed):
    return {"out"} | {name for name, op in needed.items() if op != "Identity"}


@pytest.fixture
def verdicts(graph):
    verdicts = prune.close_fanin(graph)
    prune.select_trivial(graph, verdicts)
    return verdicts


def names_of(graph, nodes):
    return set(map(graph.name, nodes))


def test_scan(timed, data):
    graph = timed(lambda: scan_graph(Catalog({}), NodeIndex(data)))
    assert names_of(graph, range(graph.n_nodes)) == {node.name for node in protos.GraphDef.FromString(data).node}


def test_closure(timed, graph, needed):
    assert len(needed) < graph.n_nodes
    assert names_of(graph, np.flatnonzero(timed(prune.close_fanin, graph))) == needed.keys()


def test_selection(timed, graph, needed, pruned_names):
    verdicts = prune.close_fanin(graph)
    timed(lambda: prune.select_trivial(graph, verdicts.copy()))
    prune.select_trivial(graph, verdicts)
    assert set() != names_of(graph, np.flatnonzero(verdicts == prune.BYPASSED)) == needed.keys() - pruned_names


def test_forwarding(timed, graph, verdicts, pruned_names):
    pruned = timed(prune.forward_inputs, graph, verdicts)
    assert names_of(pruned, range(pruned.n_nodes)) == pruned_names


def test_emit(timed, graph, verdicts, pruned_names):
    (chunk,) = timed(emit, prune.forward_inputs(graph, verdicts), [], sys.maxsize)
    assert {node.name for node in protos.GraphDef.FromString(bytes(chunk)).node} == pruned_names


def test_value_numbering(timed, n_nodes):
    graph = load(workloads.wide(n_nodes))
    leaders = timed(number_values, graph, {}, set(), np.zeros(graph.n_nodes, np.int32))
    assert [graph.op(node) for node in np.unique(leaders)].count("Tanh") == 1


def test_transitive_reduction(timed, n_nodes):
    graph = load(workloads.ordered_updates(n_nodes))
    n_left = graph.n_control_edges - np.count_nonzero(timed(find_redundant_controls, graph))
    assert n_left < graph.n_control_edges / 2


def test_bypass_and_commit(timed, n_nodes):
    graph = load(workloads.ordered_updates(n_nodes))
    redundant = find_redundant_controls(graph)

    def bypass():
        bypass_idle_nodes(edit := Edit(graph), redundant, graph.catalog.kind("NoOp"))
        return edit.commit()

    assert "NoOp" in graph.count_ops().keys() - timed(bypass).count_ops().keys()
