"""How many calls Python makes for each node. Unlike a time, that is the same in every run."""

import sys

import pytest

from benchmarks.speed.cases import CASES
from benchmarks.speed.peer import optimize
from grappler.passes.table import PASSES

N_NODES = 1000


def count_calls(case, n_nodes):
    """Of Python functions, and the nodes of the graph."""
    data, events = case.workload(n_nodes), []
    optimize(data, **case.options)  # so that imports do not count
    sys.setprofile(lambda _frame, event, _argument: events.append(event))
    try:
        _, report = optimize(data, **case.options)
    finally:
        sys.setprofile(None)
    case.assert_done(report)
    return events.count("call"), report["nodes_before"]


@pytest.mark.parametrize("case", CASES.values(), ids=str)
def test_calls_for_each_further_node(benchmark, case):
    few_calls, few_nodes = count_calls(case, N_NODES)
    more_calls, more_nodes = benchmark.pedantic(count_calls, (case, 2 * N_NODES))
    benchmark.extra_info["calls_per_node"] = calls_per_node = (more_calls - few_calls) / (more_nodes - few_nodes)
    assert calls_per_node <= case.max_calls


def test_every_pass_has_a_case():
    assert {entry.name for entry in PASSES} <= {case.pass_name for case in CASES.values()}
