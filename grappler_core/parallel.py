"""Runs kernels, which release the GIL, side by side."""

import contextlib
import os
import threading
from collections.abc import Callable, Sequence

MIN_NODES_PER_PART = 8_000  # fewer take less time than starting a thread
MAX_PARTS = 16  # more than threads, so that a slow core holds up little
MAX_THREADS = 4


def split_range(n_nodes: int) -> list[tuple[int, int]]:
    """(start, end) of each part of the work."""
    n_parts = max(1, min(MAX_PARTS, n_nodes // MIN_NODES_PER_PART))
    return [(n_nodes * part // n_parts, n_nodes * (part + 1) // n_parts) for part in range(n_parts)]


def run_all(tasks: Sequence[Callable[[], None]]) -> None:
    """Returns when all have ended. If several fail, the error is that of the first in order."""
    if len(tasks) == 1:
        tasks[0]()
        return
    errors: dict[int, Exception] = {}
    pending = iter(list(enumerate(tasks)))

    def work() -> None:
        for index, task in pending:
            try:
                task()
            except Exception as error:
                errors[index] = error

    n_cores = len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1
    helpers = []
    try:
        for _ in range(min(n_cores, MAX_THREADS, len(tasks)) - 1):
            helper = threading.Thread(target=work)
            with contextlib.suppress(RuntimeError):  # under a memory cap there may be no room for its stack
                helper.start()
                helpers.append(helper)
        work()
    finally:
        for helper in helpers:
            helper.join()
    if errors:
        raise errors[min(errors)]
