"""A worker process, as its parent sees it. It is no fork, since a model's memory must be all its own."""

import pickle
import subprocess
import tempfile
import threading
import time
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from typing import IO, Any

from grappler.errors import InputError
from grappler.processes import cause_of_death, start_module
from grappler.verification.loaders.base import RunFailure

TIMEOUT_SECONDS = 600  # for loading, or for one call
# Left alone, glibc keeps a call's freed memory in one process and gives it back in the next, by chance. Faulting it in
# again can take half as long as the call. With these settings it always keeps it.
_STEADY_MEMORY = {
    "MALLOC_MMAP_THRESHOLD_": str(32 << 20),
    "MALLOC_TRIM_THRESHOLD_": str(256 << 20),
    "MALLOC_TOP_PAD_": str(64 << 20),
}


class WorkerFailure(InputError):
    """The model of this label does not load or run."""

    def __init__(self, label: str, reason: str) -> None:
        super().__init__(f"cannot time {label}: {reason}")
        self.label, self.reason = label, reason


@dataclass
class Worker:
    label: str
    process: subprocess.Popen[bytes]
    requests: IO[bytes]
    replies: IO[bytes]
    errors: IO[bytes]

    def ask(self, request: str, *arguments: object) -> Any:
        """What that method of `work.Stopwatch` returns. Raises WorkerFailure."""
        try:
            with self._deadline():
                pickle.dump((request, arguments), self.requests)
                self.requests.flush()
                reply = pickle.load(self.replies)
        except (EOFError, OSError, pickle.UnpicklingError):
            cause = cause_of_death(self.process.wait(), self.errors)
            raise WorkerFailure(self.label, f"its process died: {cause}") from None
        if isinstance(reply, RunFailure):
            raise WorkerFailure(self.label, str(reply))
        return reply

    @contextmanager
    def _deadline(self) -> Iterator[None]:
        """Windows cannot poll a pipe, but a read ends when the writer is killed."""
        timer = threading.Timer(TIMEOUT_SECONDS, self.process.kill)
        end = time.monotonic() + TIMEOUT_SECONDS
        timer.start()
        try:
            yield
        except Exception:
            if time.monotonic() < end:
                raise
            raise WorkerFailure(self.label, f"it gave no answer in {TIMEOUT_SECONDS} s") from None
        finally:
            timer.cancel()


@contextmanager
def started_worker(label: str) -> Iterator[Worker]:
    with (
        tempfile.TemporaryFile() as errors,
        start_module(
            "grappler.timing.work",
            default_env=_STEADY_MEMORY,
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
            stderr=errors,
        ) as process,
    ):
        assert process.stdin is not None and process.stdout is not None
        try:
            yield Worker(label, process, process.stdin, process.stdout, errors)
        finally:
            process.kill()
            with suppress(OSError):  # a request may be left that nobody will read
                process.stdin.close()
