"""A worker process, as its parent sees it. It is no fork, since a model's memory must be all its own."""

import os
import signal
import subprocess
import sys
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from multiprocessing import Pipe
from multiprocessing.connection import Connection
from pathlib import Path
from typing import IO, Any

from grappler.errors import InputError
from grappler.verification.loaders.base import RunFailure

TIMEOUT_SECONDS = 600  # for loading, or for one call


class WorkerFailure(InputError):
    """The model of this label does not load or run."""

    def __init__(self, label: str, reason: str) -> None:
        super().__init__(f"cannot time {label}: {reason}")
        self.label, self.reason = label, reason


@dataclass
class Worker:
    label: str
    process: subprocess.Popen[bytes]
    connection: Connection
    errors: IO[bytes]

    def ask(self, request: str, *arguments: object) -> Any:
        """What that method of `work.Stopwatch` returns. Raises WorkerFailure."""
        try:
            self.connection.send((request, arguments))
            if not self.connection.poll(TIMEOUT_SECONDS):
                raise WorkerFailure(self.label, f"it gave no answer in {TIMEOUT_SECONDS} s")
            reply = self.connection.recv()
        except (EOFError, ConnectionError):
            raise WorkerFailure(self.label, f"its process died: {self._cause_of_death()}") from None
        if isinstance(reply, RunFailure):
            raise WorkerFailure(self.label, str(reply))
        return reply

    def _cause_of_death(self) -> str:
        if (status := self.process.wait()) < 0:
            return f"{signal.strsignal(-status)}" + ", perhaps for lack of memory" * (status == -signal.SIGKILL)
        self.errors.seek(0)
        return self.errors.read().decode(errors="replace").strip().rpartition("\n")[2] or f"exit status {status}"


@contextmanager
def started_worker(label: str) -> Iterator[Worker]:
    ours, theirs = Pipe()
    search_path = os.pathsep.join(str(Path(entry).absolute()) for entry in sys.path)
    with ours, tempfile.TemporaryFile() as errors:
        with theirs:
            process = subprocess.Popen(
                [sys.executable, "-P", "-m", "grappler.timing.work", str(theirs.fileno())],
                stdin=subprocess.DEVNULL,
                stdout=subprocess.DEVNULL,
                stderr=errors,
                pass_fds=[theirs.fileno()],
                env=os.environ | {"PYTHONPATH": search_path},
            )
        with process:
            try:
                yield Worker(label, process, ours, errors)
            finally:
                process.kill()
