"""How much of a machine a batch may take."""

import math
import os
import re
from contextlib import suppress
from dataclasses import dataclass, replace
from pathlib import Path

from grappler.errors import InputError

DEFAULT_MEMORY_SHARE = 0.75
_SIZE = re.compile(r"(\d+\.?\d*|\.\d+)\s*(?:([KMGT])I?)?B?")
_CONTAINER_LIMITS = ("/sys/fs/cgroup/memory.max", "/sys/fs/cgroup/memory/memory.limit_in_bytes")


@dataclass(frozen=True)
class Limits:
    """None is no limit."""

    jobs: int | None
    memory: int | None
    timeout: float | None

    @classmethod
    def of(cls, jobs: int | None, memory: int | str | None, timeout: float | None) -> "Limits":
        """From what a user gave."""
        if jobs is not None and not (isinstance(jobs, int) and jobs > 0):
            raise InputError(f"the option jobs takes a whole number above 0, not {jobs!r}")
        if timeout is not None and not (isinstance(timeout, int | float) and timeout > 0):
            raise InputError(f"the option timeout takes a number of seconds above 0, not {timeout!r}")
        return cls(jobs, None if memory is None else _parse_size(memory), timeout)

    def on_this_machine(self) -> "Limits":
        """With what the machine has in the place of no limit."""
        n_cores = len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1
        memory = self.memory or int(_machine_bytes() * DEFAULT_MEMORY_SHARE)
        return replace(self, jobs=self.jobs or n_cores, memory=memory)

    def room_beside(self, running: list[int]) -> float:
        """The bytes left for one more task, given those of the running ones. A task of any size may run alone."""
        if len(running) == self.jobs:
            return -1
        return self.memory - sum(running) if self.memory and running else math.inf


def _parse_size(size: int | str) -> int:
    match = _SIZE.fullmatch(str(size).strip().upper())
    if not match or not (n_bytes := int(float(match[1]) * 1024 ** " KMGT".index(match[2] or " "))):
        raise InputError(f"the option memory takes a size such as 512M or 4G, not {size!r}")
    return n_bytes


def _machine_bytes() -> int:
    n_bytes = os.sysconf("SC_PHYS_PAGES") * os.sysconf("SC_PAGE_SIZE")
    for limit in _CONTAINER_LIMITS:
        with suppress(OSError, ValueError):  # no container, or one whose limit is "max"
            n_bytes = min(n_bytes, int(Path(limit).read_text()))
    return n_bytes
