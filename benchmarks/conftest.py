import os

os.environ.setdefault("TF_ENABLE_ONEDNN_OPTS", "0")
os.environ.setdefault("TF_CPP_MIN_LOG_LEVEL", "3")


def pytest_terminal_summary(terminalreporter, config):
    """The ratios are the results, and pytest-benchmark's own table leaves them out."""
    terminalreporter.section("figures")
    for benchmark in config._benchmarksession.benchmarks:
        if figures := benchmark.extra_info:
            terminalreporter.write_line(
                f"{benchmark.name}: " + ", ".join(f"{key} {value:.4g}" for key, value in figures.items())
            )
