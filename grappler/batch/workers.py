"""Worker processes, as their parent sees them. Unlike a Dask thread, one can be stopped in the middle of a task."""

import math
import subprocess
import tempfile
import time
from collections.abc import Callable
from concurrent.futures import CancelledError
from contextlib import suppress
from multiprocessing import Pipe
from queue import Empty, SimpleQueue
from typing import Any

from grappler.batch.task import Record, Task
from grappler.formats import atomic
from grappler.processes import cause_of_death, start_module

MAX_ATTEMPTS = 2
POLL_SECONDS = 0.1
GRACE_SECONDS = 2  # for a worker whose parent is gone to clean up


class _Worker:
    def __init__(self) -> None:
        self._connection, theirs = Pipe()
        self._errors = tempfile.TemporaryFile()  # noqa: SIM115 (it lives as long as the process)
        # Its temporary files are ours to remove, since a kill leaves them.
        self._scratch = tempfile.TemporaryDirectory(prefix="grappler-", ignore_cleanup_errors=True)
        self._is_ready = False
        with theirs:
            self._process = start_module(
                "grappler.batch.work",
                str(theirs.fileno()),
                self._scratch.name,
                stdin=subprocess.PIPE,
                stdout=subprocess.DEVNULL,
                stderr=self._errors,
                pass_fds=[theirs.fileno()],
                default_env={"OPENBLAS_NUM_THREADS": "1"},  # a worker has one core
                start_new_session=True,  # Ctrl-C is for the parent to act on
            )

    def perform(self, task: Task, timeout: float, is_cancelled: Callable[[], bool]) -> Record:
        if not self._is_ready:  # starting up does not count against the model's time
            self._is_ready = bool(self._receive(math.inf, is_cancelled))
        self._connection.send(task)
        return self._receive(time.monotonic() + timeout, is_cancelled)

    def _receive(self, deadline: float, is_cancelled: Callable[[], bool]) -> Any:
        while not self._connection.poll(min(POLL_SECONDS, max(deadline - time.monotonic(), 0))):
            if is_cancelled():
                raise CancelledError
            if time.monotonic() >= deadline:
                raise TimeoutError
        return self._connection.recv()

    def cause_of_death(self) -> str:
        with suppress(subprocess.TimeoutExpired):
            self._process.wait(GRACE_SECONDS)
        return cause_of_death(self._process.returncode or 0, self._errors)

    def stop(self) -> None:
        with self._scratch, self._process, self._connection, self._errors:
            self._process.kill()


class Crew:
    """Workers that are started on demand and kept for the next task. Threads may share it."""

    def __init__(self) -> None:
        self._idle: SimpleQueue[_Worker] = SimpleQueue()

    def perform(self, task: Task, timeout: float | None, is_cancelled: Callable[[], bool]) -> Record:
        start = time.perf_counter()
        for _ in range(MAX_ATTEMPTS):
            worker, record = self._take() or _Worker(), None
            try:
                record = worker.perform(task, timeout or math.inf, is_cancelled)
                return record
            except TimeoutError:
                error = f"timed out after {timeout:g} s"
                break
            except (EOFError, OSError):
                error = f"its worker died {MAX_ATTEMPTS} times: {worker.cause_of_death()}"
            finally:
                if record:
                    self._idle.put(worker)
                else:
                    worker.stop()
                    for path in task.written:
                        atomic.discard_leftovers(path, is_sole_writer=True)
        return task.record("failed", time.perf_counter() - start, error=error)

    def dismiss(self) -> None:
        """Stop the idle workers."""
        while worker := self._take():
            worker.stop()

    def _take(self) -> _Worker | None:
        try:
            return self._idle.get_nowait()
        except Empty:
            return None
