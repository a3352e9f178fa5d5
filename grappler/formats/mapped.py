"""Input files, mapped into memory so that weights are never copied in."""

import mmap
import os
import stat
import weakref
from pathlib import Path

import numpy as np

from grappler.errors import InputError
from grappler_core.wire import next_large_field

_MIN_FENCED_GRAPH_BYTES = 32 << 20
_MAX_FENCES = 4096  # each splits the mapping, and a process may have only so many


class MappedFile:
    """A regular file's bytes. Reading a mapping whose file has shrunk kills the process: `check` first."""

    def __init__(self, path: Path) -> None:
        self.path = path
        try:
            if not stat.S_ISREG(path.stat().st_mode):  # opening a pipe would block
                raise InputError(f"{path} is not a regular file")
            self._descriptor = os.open(path, os.O_RDONLY)
            weakref.finalize(self, os.close, self._descriptor)
            self._stamp = self._current_stamp()
            self._mapping = mmap.mmap(self._descriptor, 0, access=mmap.ACCESS_READ) if self._stamp[0] else None
        except OSError as error:
            raise InputError(f"cannot read {path}: {error.strerror}") from error
        self.data = memoryview(self._mapping or b"")

    def _current_stamp(self) -> tuple[int, int]:
        status = os.fstat(self._descriptor)
        return status.st_size, status.st_mtime_ns

    def check(self) -> None:
        """Raise if the file was written to. One that was renamed over or deleted is still whole."""
        if self._current_stamp() != self._stamp:
            raise InputError(f"{self.path} changed after it was loaded; load it again")

    def fence_off_weights(self, graph: memoryview) -> None:
        """Keep reading the nodes of `graph`, a part of `data`, from paging in their weights.

        Linux maps a file in pieces of up to 2 MiB, so a look at each node's name could map all of it. A piece
        ends where the advice on a range changes.
        """
        if self._mapping is None or len(graph) < _MIN_FENCED_GRAPH_BYTES or not hasattr(mmap, "MADV_SEQUENTIAL"):
            return
        base = np.frombuffer(graph, np.uint8).ctypes.data - np.frombuffer(self.data, np.uint8).ctypes.data
        min_size, end = max(16 * mmap.PAGESIZE, len(self.data) // _MAX_FENCES), 0
        while node := next_large_field(graph, end, min_size):
            start, end = node
            first_page, last_page = (base + start) // mmap.PAGESIZE + 2, (base + end) // mmap.PAGESIZE - 1
            for advice in (mmap.MADV_SEQUENTIAL, mmap.MADV_DONTNEED):
                self._mapping.madvise(advice, first_page * mmap.PAGESIZE, (last_page - first_page) * mmap.PAGESIZE)

    def release(self) -> None:
        """Hand the pages read so far back to the system. They are read again on demand."""
        if self._mapping is not None and hasattr(mmap, "MADV_DONTNEED"):
            self._mapping.madvise(mmap.MADV_DONTNEED)
