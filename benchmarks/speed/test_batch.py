"""How a batch scales with jobs, and its driver's memory with models."""

import sys
import time
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import pytest

import grappler
from benchmarks.answers import assert_same_answers
from benchmarks.process import run_python
from benchmarks.speed.zoo import FEEDS, write_zoo

N_MODELS, N_FEW_MODELS = 200, 20
N_TINY_MODELS = 3
DRIVER = """
import sys, grappler
records = grappler.optimize_batch(*sys.argv[1:], jobs=2, fetch="out")
assert all(record["status"] == "ok" for record in records)
print(peak_mib())
"""


@pytest.fixture(scope="module")
def n_models(scale):
    return scale.pick(N_MODELS, N_TINY_MODELS)


@pytest.fixture(scope="module")
def zoo(tmp_path_factory, n_models):
    return write_zoo(tmp_path_factory.mktemp("zoo"), n_models)


def graph_files(folder):
    return {path.relative_to(folder): path.read_bytes() for path in folder.glob("family_*/**/*.pb")}


def test_two_jobs_against_one(benchmark, scale, n_models, zoo, tmp_path):
    """The aim is a speedup of 1.7, the workers' start included."""
    optimize_batch = grappler.optimize_batch  # imported before the clock starts

    def seconds_with(jobs):
        start = time.perf_counter()
        records = optimize_batch(zoo, tmp_path / f"jobs_{jobs}", jobs=jobs, fetch="out", force=True)
        assert [record["status"] for record in records] == ["ok"] * n_models
        return time.perf_counter() - start

    def each_in_turn():
        return [(seconds_with(1), seconds_with(2)) for _ in range(scale.pick(2, 1))]

    one, two = map(min, zip(*benchmark.pedantic(each_in_turn), strict=True))
    benchmark.extra_info.update(one_job_seconds=one, two_jobs_seconds=two, speedup=one / two)
    n_loops = scale.pick(100, 1)
    benchmark.extra_info["speedup_of_a_bare_loop"] = 2 * seconds_of_loops(1, n_loops) / seconds_of_loops(2, n_loops)

    results, first = graph_files(tmp_path / "jobs_2"), Path("family_0/model_0.pb")
    assert results == graph_files(tmp_path / "jobs_1")
    assert "Square" not in {node.op for node in grappler.protos.GraphDef.FromString(results[first]).node}
    assert_same_answers((zoo / first).read_bytes(), results[first], "out:0", FEEDS)


def seconds_of_loops(n_processes, n_loops):
    """What two of this machine's cores give at best: virtual ones may share a real one."""
    loop = f"for _ in range({n_loops}): {{str(number): [number] for number in range(100_000)}}"
    with ThreadPoolExecutor(n_processes) as pool:
        return max(seconds for seconds, _ in pool.map(run_python, [loop] * n_processes))


@pytest.mark.skipif(sys.platform != "linux", reason="reads /proc")
def test_memory_of_the_driver(benchmark, scale, n_models, zoo, tmp_path):
    def peak_mebibytes(models):
        return run_python(DRIVER, models, tmp_path / f"{models.name}_out")[1][0]

    few = peak_mebibytes(write_zoo(tmp_path / "few", scale.pick(N_FEW_MODELS, 2)))
    many = benchmark.pedantic(peak_mebibytes, (zoo,))
    benchmark.extra_info.update(peak_mib_of_few=few, peak_mib=many, models=n_models)
    assert scale.is_tiny or many < 1.2 * few
