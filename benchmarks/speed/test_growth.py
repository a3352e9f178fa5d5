"""At ten times the size, each case may take 15 times the CPU time and the memory."""

import json

import numpy as np
import pytest

from benchmarks.process import run_python
from benchmarks.speed.cases import CASES, IN_THE_CORE
from benchmarks.speed.peer import optimize

MAX_GROWTH = 15
MIN_MIB = 2  # less is the allocator's noise
N_NODES = 2_000  # of the smaller graph; five times as many where the core does all the work
MEASURE = """
import json, sys, time, grappler
from pathlib import Path
folder, options = Path(sys.argv[1]), json.loads(sys.argv[2])
def optimize(data):
    start = time.process_time()
    result = grappler.optimize(data, **options)
    result.to_bytes()
    return result.report, time.process_time() - start
optimize((folder / "warm_up.pb").read_bytes())  # so that imports do not count
before = peak_mib()
data = (folder / "in.pb").read_bytes()
report, seconds = optimize(data)
print(peak_mib() - before, min(seconds, optimize(data)[1], optimize(data)[1]))
(folder / "report.json").write_text(json.dumps(report))
"""


@pytest.mark.parametrize("case", CASES.values(), ids=str)
def test_result_is_right(scale, case):
    original = case.workload(scale.pick(N_NODES, 200))
    result, report = optimize(original, **case.options)
    case.assert_done(report)
    case.assert_right(original, result)


@pytest.mark.parametrize(
    "case", [pytest.param(case, marks=[pytest.mark.large] * (i > 0)) for i, case in enumerate(CASES.values())], ids=str
)
def test_growth(benchmark, scale, tmp_path, case):
    def measure(n_nodes):
        (tmp_path / "in.pb").write_bytes(case.workload(n_nodes))
        _, figures = run_python(MEASURE, tmp_path, json.dumps(case.options))
        case.assert_done(json.loads((tmp_path / "report.json").read_text()))
        return figures

    (tmp_path / "warm_up.pb").write_bytes(case.workload(100))
    n_nodes = scale.pick(5 * N_NODES if case.max_calls == IN_THE_CORE else N_NODES, 200)

    def measure_in_turns():  # so that a slow spell of the machine does not pass for growth
        return np.min([[measure(n_nodes), measure(10 * n_nodes)] for _ in range(scale.pick(3, 1))], axis=0).tolist()

    (small_mib, small_seconds), (large_mib, large_seconds) = benchmark.pedantic(measure_in_turns)
    growth = {"time_growth": large_seconds / small_seconds, "memory_growth": large_mib / max(small_mib, MIN_MIB)}
    benchmark.extra_info.update(growth, seconds=large_seconds)
    assert scale.is_tiny or max(growth.values()) <= MAX_GROWTH
