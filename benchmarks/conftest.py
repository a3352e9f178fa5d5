import os
from functools import partial
from typing import NamedTuple

import pytest

os.environ.setdefault("TF_ENABLE_ONEDNN_OPTS", "0")
os.environ.setdefault("TF_CPP_MIN_LOG_LEVEL", "3")


class Scale(NamedTuple):
    is_tiny: bool

    def pick(self, full, tiny):
        return tiny if self.is_tiny else full


def pytest_addoption(parser):
    parser.addoption("--tiny", action="store_true", help="run once at a tiny size, and check all but time and memory")


def pytest_configure(config):
    config.addinivalue_line("markers", "large: a larger case of a benchmark, which --tiny leaves out")


def pytest_runtest_setup(item):
    if item.get_closest_marker("large") and item.config.getoption("tiny"):
        pytest.skip("too large for --tiny")


@pytest.fixture(scope="session")
def scale(request):
    return Scale(request.config.getoption("tiny"))


@pytest.fixture(scope="session")
def model_named(scale, tmp_path_factory):
    from benchmarks import architectures  # it imports TensorFlow, which must first see the settings above

    return partial(architectures.find_model, cache=scale.pick(architectures.CACHE, tmp_path_factory.mktemp("models")))


def pytest_terminal_summary(terminalreporter, config):
    """The ratios are the results, and pytest-benchmark's own table leaves them out."""
    terminalreporter.section("figures")
    for benchmark in config._benchmarksession.benchmarks:
        if figures := benchmark.extra_info:
            terminalreporter.write_line(
                f"{benchmark.name}: "
                + ", ".join(
                    f"{key} {value:{',' if isinstance(value, int) else '.4g'}}" for key, value in figures.items()
                )
            )
