"""Which task starts when."""

from bisect import bisect_right
from collections.abc import Iterator
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import suppress
from queue import SimpleQueue

from grappler.batch.limits import Limits
from grappler.batch.local import Submit
from grappler.batch.task import Record, Task
from grappler.errors import InputError
from grappler.formats.folders import GRAPH_FILES
from grappler.formats.paths import is_within

WORKER_BYTES = 64 << 20
BINARY_GROWTH, TEXT_GROWTH = 4, 20  # the memory that we allow for a byte of input
_N_LOOKUPS = 16  # at a time, since a remote model's size takes a few requests


def run_tasks(tasks: list[Task], limits: Limits, submit: Submit) -> Iterator[tuple[int, Record]]:
    """Start the largest task that fits whenever one does. Yields each task's index and record as it ends."""
    with ThreadPoolExecutor(_N_LOOKUPS) as threads:
        needs = list(threads.map(_estimate_bytes, tasks))
    waiting = sorted(range(len(tasks)), key=lambda index: (needs[index], -index))
    running: dict[Future[Record], int] = {}
    ended: SimpleQueue[Future[Record]] = SimpleQueue()
    while waiting or running:
        room = limits.room_beside([needs[index] for index in running.values()])
        if n_fitting := bisect_right(waiting, room, key=needs.__getitem__):
            index = waiting.pop(n_fitting - 1)
            future = submit(tasks[index])
            running[future] = index
            future.add_done_callback(ended.put)
        else:
            future = ended.get()
            index = running.pop(future)
            yield index, _outcome(future, tasks[index])


def _outcome(future: Future[Record], task: Task) -> Record:
    if future.cancelled():
        return task.record("failed", 0, error="the cluster dropped it; its scheduler may have stopped")
    if error := future.exception():
        return task.record("failed", 0, error=f"no worker could run it: {type(error).__name__}: {error}")
    return future.result()


def _estimate_bytes(task: Task) -> int:
    """Variables and assets are copied a piece at a time, unless they are to become constants."""
    n_bytes = WORKER_BYTES
    with suppress(OSError, InputError):  # the worker will say what is wrong
        for file, entry in task.input_files().items():
            if task.options.freeze or is_within(task.source, file) or file.name.lower() in GRAPH_FILES:
                n_bytes += entry.n_bytes * (TEXT_GROWTH if file.suffix.lower() == ".pbtxt" else BINARY_GROWTH)
    return n_bytes
