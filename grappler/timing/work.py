"""The program of a worker: it holds one model, and times it when its parent asks."""

import ctypes
import os
import pickle
import statistics
import sys
import time
from collections.abc import Callable
from contextlib import suppress
from pathlib import Path
from typing import IO

from grappler.timing.figures import Seconds
from grappler.timing.jobs import Job
from grappler.verification.loaders.base import RunFailure, running


class Stopwatch:
    """Each public method is a request that the parent can make."""

    _job: Job
    _answer: Callable[[], object]

    def take(self, job: Job) -> str:
        self._job = job
        return job.import_runtime()

    def time_first_answer(self) -> Seconds:
        wall, cpu = time.perf_counter(), time.process_time()
        self._answer = self._job.load()
        self._answer()
        return Seconds(time.perf_counter() - wall, time.process_time() - cpu)

    def time_calls(self, seconds: float) -> Seconds:
        """Of one call, out of as many as start within this time."""
        cpu, now, durations = time.process_time(), time.perf_counter(), list[float]()
        end = now + seconds
        while not durations or now < end:
            self._answer()
            start, now = now, time.perf_counter()
            durations.append(now - start)
        return Seconds(statistics.median(durations), (time.process_time() - cpu) / len(durations))

    def read_peak_bytes(self) -> int:
        if sys.platform == "linux":  # there `ru_maxrss` starts at the size of the parent
            return 1024 * int(Path("/proc/self/status").read_text().partition("VmHWM:")[2].split()[0])
        if sys.platform == "win32":
            counters = (ctypes.c_size_t * 9)()  # PROCESS_MEMORY_COUNTERS, where two DWORDs precede the peak
            ctypes.windll.psapi.GetProcessMemoryInfo(ctypes.c_void_p(-1), counters, ctypes.sizeof(counters))
            return counters[1]
        import resource

        return resource.getrusage(resource.RUSAGE_SELF).ru_maxrss


def serve(requests: IO[bytes], replies: IO[bytes]) -> None:
    stopwatch = Stopwatch()
    with suppress(EOFError, ConnectionError):  # the parent is gone
        while True:
            request, arguments = pickle.load(requests)
            try:
                with running():
                    reply = getattr(stopwatch, request)(*arguments)
            except RunFailure as failure:
                reply = RunFailure(str(failure))  # without its cause, which may hold a graph and cannot be pickled
            pickle.dump(reply, replies)
            replies.flush()


if __name__ == "__main__":
    with os.fdopen(os.dup(sys.stdout.fileno()), "wb") as to_parent:
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())  # a model may print
        serve(sys.stdin.buffer, to_parent)
