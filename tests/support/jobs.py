"""A stand-in for a model, which a timing worker can import without TensorFlow."""

import os
import signal
import time
from dataclasses import dataclass
from pathlib import Path


@dataclass
class LoggedJob:
    """Each call adds its label and process to the log."""

    label: str
    log: Path
    fault: str = ""

    def import_runtime(self):
        return "none"

    def load(self):
        return self._call

    def _call(self):
        with self.log.open("a") as file:
            print(self.label, os.getpid(), file=file)
        if self.fault == "crash":
            signal.raise_signal(signal.SIGKILL)
        if self.fault == "fail":
            raise ValueError("no such input")
        time.sleep(60 if self.fault == "hang" else 0.02)
