"""Each kernel alone, on 100,000 nodes."""

import sys

import numpy as np
import pytest

from benchmarks import workloads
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

N_NODES = 100_000


def load(workload):
    graph = Module(memoryview(workload(N_NODES))).top.graph
    return graph.marked({graph.find("out"): NAMED})


@pytest.fixture(scope="module")
def graph():
    return load(workloads.residual)


@pytest.fixture
def verdicts(graph):
    verdicts = prune.close_fanin(graph)
    prune.select_trivial(graph, verdicts)
    return verdicts


def test_scan(benchmark):
    data = workloads.residual(N_NODES)
    assert benchmark(lambda: scan_graph(Catalog({}), NodeIndex(data))).n_nodes > N_NODES


def test_closure(benchmark, graph):
    assert 0 < benchmark(prune.close_fanin, graph).sum() < N_NODES


def test_selection(benchmark, graph):
    needed = prune.close_fanin(graph)
    benchmark(prune.select_trivial, graph, needed)
    assert prune.BYPASSED in needed


def test_forwarding(benchmark, graph, verdicts):
    assert benchmark(prune.forward_inputs, graph, verdicts).n_nodes < N_NODES


def test_emit(benchmark, graph, verdicts):
    assert len(benchmark(emit, prune.forward_inputs(graph, verdicts), [], sys.maxsize)) == 1


def test_value_numbering(benchmark, graph):
    assert len(benchmark(number_values, graph, {}, set(), np.zeros(graph.n_nodes, np.int32))) == graph.n_nodes


def test_transitive_reduction(benchmark):
    assert benchmark(find_redundant_controls, load(workloads.training)).any()


def test_bypass_and_commit(benchmark):
    graph = load(workloads.training)
    redundant = find_redundant_controls(graph)

    def bypass():
        bypass_idle_nodes(edit := Edit(graph), redundant, graph.catalog.kind("NoOp"))
        return edit.commit()

    assert benchmark(bypass).n_nodes < graph.n_nodes
