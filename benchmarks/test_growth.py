"""At ten times the size, each pass may take 15 times the time and the memory."""

import pytest

from benchmarks import workloads
from benchmarks.process import run_python
from grappler.passes.table import PASSES

MAX_GROWTH = 15
MIN_MIB = 2  # less is the allocator's noise
SHAPES = {  # and their smaller size
    **dict.fromkeys(("residual", "identity_chain", "wide", "training", "equal_constants"), 20_000),
    **dict.fromkeys(("foldable", "many_functions", "many_bodies"), 4_000),
}
MEASURE = """
import sys, time, grappler
from pathlib import Path
def optimize(data):
    start = time.perf_counter()
    grappler.optimize(data, fetch="out", passes=sys.argv[3:] or None).to_bytes()
    return time.perf_counter() - start
optimize(Path(sys.argv[1]).read_bytes())  # so that imports do not count
before = peak_mib()
data = Path(sys.argv[2]).read_bytes()
first = optimize(data)
print(peak_mib() - before, min(first, optimize(data), optimize(data)))
"""


@pytest.mark.parametrize("passes", [*(entry.name for entry in PASSES), ""], ids=lambda name: name or "default")
@pytest.mark.parametrize("shape", SHAPES)
def test_growth(benchmark, tmp_path, shape, passes):
    def measure(n_nodes):
        for size in (100, n_nodes):
            (tmp_path / str(size)).write_bytes(getattr(workloads, shape)(size))
        return run_python(MEASURE, tmp_path / "100", tmp_path / str(n_nodes), *passes.split())[1]

    small_mib, small_seconds = measure(SHAPES[shape])
    large_mib, large_seconds = benchmark.pedantic(measure, (10 * SHAPES[shape],))
    growth = {"time_growth": large_seconds / small_seconds, "memory_growth": large_mib / max(small_mib, MIN_MIB)}
    benchmark.extra_info.update(growth, seconds=large_seconds)
    assert max(growth.values()) <= MAX_GROWTH
