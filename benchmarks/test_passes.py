"""Each pass and the whole pipeline, bytes in to bytes out, beside TensorFlow's."""

import pytest

from benchmarks import workloads
from benchmarks.peer import race

SIZES = (1_000, 10_000, 100_000, 1_000_000)


@pytest.mark.parametrize("n_nodes", SIZES)
def test_pruning(benchmark, n_nodes):
    race(benchmark, workloads.residual(n_nodes), ["out"], ["pruning"])


@pytest.mark.parametrize("n_nodes", SIZES[:-1])
def test_default_pipeline(benchmark, n_nodes):
    race(benchmark, workloads.residual(n_nodes), ["out"])


def test_inlining_1000_nested_calls(benchmark):
    race(benchmark, workloads.nested_calls(1000), ["out"], ["function"])


@pytest.mark.parametrize("workload", [workloads.many_functions, workloads.many_bodies])
def test_library_of_600_bodies(benchmark, workload):
    race(benchmark, workload(8 * 600), ["out"])


@pytest.mark.parametrize(
    ("name", "workload", "n_nodes"),
    [
        ("dependency", workloads.training, 20_000),
        ("common_subgraph_elimination", workloads.equal_constants, 20_000),
        *((name, workloads.foldable, 5_000) for name in ("constfold", "shape", "arithmetic", "loop", "debug_stripper")),
    ],
)
def test_pass(benchmark, name, workload, n_nodes):
    race(benchmark, workload(n_nodes), ["out"], [name])
