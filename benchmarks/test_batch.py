"""How a batch scales with jobs, and its driver's memory with models."""

import sys
import time
from concurrent.futures import ThreadPoolExecutor

import pytest

import grappler
from benchmarks.process import run_python
from benchmarks.zoo import write_zoo

N_MODELS, N_FEW_MODELS = 200, 20
DRIVER = """
import sys, grappler
records = grappler.optimize_batch(*sys.argv[1:], jobs=2, fetch="out")
assert all(record["status"] == "ok" for record in records)
print(peak_mib())
"""


@pytest.fixture(scope="module")
def zoo(tmp_path_factory):
    return write_zoo(tmp_path_factory.mktemp("zoo"), N_MODELS)


def test_two_jobs_against_one(benchmark, zoo, tmp_path):
    """The aim is a speedup of 1.7, the workers' start included."""
    optimize_batch = grappler.optimize_batch  # imported before the clock starts

    def seconds_with(jobs):
        start = time.perf_counter()
        records = optimize_batch(zoo, tmp_path / f"jobs_{jobs}", jobs=jobs, fetch="out", force=True)
        assert [record["status"] for record in records] == ["ok"] * N_MODELS
        return time.perf_counter() - start

    def each_once():
        return seconds_with(1), seconds_with(2)

    one, two = map(min, zip(each_once(), each_once(), benchmark.pedantic(each_once), strict=True))
    benchmark.extra_info.update(one_job_seconds=one, two_jobs_seconds=two, speedup=one / two)
    benchmark.extra_info["speedup_of_a_bare_loop"] = 2 * seconds_of_loops(1) / seconds_of_loops(2)


def seconds_of_loops(n_processes):
    """What two of this machine's cores give at best: virtual ones may share a real one."""
    loop = "for _ in range(100): {str(number): [number] for number in range(100_000)}"
    with ThreadPoolExecutor(n_processes) as pool:
        return max(seconds for seconds, _ in pool.map(run_python, [loop] * n_processes))


@pytest.mark.skipif(sys.platform != "linux", reason="reads /proc")
def test_memory_of_the_driver(benchmark, zoo, tmp_path):
    def peak_mebibytes(models):
        return run_python(DRIVER, models, tmp_path / f"{models.name}_out")[1][0]

    few = peak_mebibytes(write_zoo(tmp_path / "few", N_FEW_MODELS))
    many = benchmark.pedantic(peak_mebibytes, (zoo,))
    benchmark.extra_info.update({f"peak_mib_{N_FEW_MODELS}_models": few, f"peak_mib_{N_MODELS}_models": many})
    assert many < 1.2 * few
