"""Running tasks on this machine."""

import threading
from collections.abc import Callable, Iterator
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import contextmanager
from typing import TypeAlias

from grappler.batch.limits import Limits
from grappler.batch.task import Record, Task
from grappler.batch.workers import Crew

Submit: TypeAlias = Callable[[Task], Future[Record]]


@contextmanager
def local_processes(limits: Limits) -> Iterator[Submit]:
    """A thread waits on each worker. No worker outlives the block."""
    crew, is_over = Crew(), threading.Event()
    threads = ThreadPoolExecutor(limits.jobs, "grappler-batch")
    try:
        yield lambda task: threads.submit(crew.perform, task, limits.timeout, is_over.is_set)
    finally:
        is_over.set()
        threads.shutdown(cancel_futures=True)
        crew.dismiss()
