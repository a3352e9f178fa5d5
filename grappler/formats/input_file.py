"""The bytes of input files. Large ones are mapped into memory, so that their weights are never copied in."""

import mmap
import os
import stat
import sys
import weakref
from pathlib import Path
from typing import BinaryIO

import numpy as np

from grappler.errors import InputError
from grappler_core.wire import next_large_field

MIN_MAPPED_BYTES = 128 << 20
MIN_SPARINGLY_MAPPED_BYTES = 8 << 20  # for a run that spares memory
MAX_PIPED_BYTES = 2 << 30
STANDARD_INPUT = Path("<stdin>")
_PIPED_PIECE_BYTES = 1 << 20
_MIN_FENCED_GRAPH_BYTES = 32 << 20
_MAX_FENCES = 4096  # each splits the mapping, and a process may have only so many


class InputFile:
    """A file's bytes. Reading a mapping whose file has shrunk kills the process: `check` first."""

    def __init__(self, path: Path, may_be_pipe: bool = False, spares_memory: bool = False) -> None:
        """Opening a pipe waits for its writer, so allow one only where the user named it."""
        self.path = path
        self.permissions = 0o666  # at most these go to what is made of it
        self._mapping: mmap.mmap | None = None
        try:
            if path is STANDARD_INPUT:
                if sys.stdin is None or sys.stdin.isatty():
                    raise InputError("nothing is piped to standard input")
                self.data = self._drain(sys.stdin.buffer)
            elif stat.S_ISREG(path.stat().st_mode):
                with path.open("rb") as file:
                    self.data = self._load(file, MIN_SPARINGLY_MAPPED_BYTES if spares_memory else MIN_MAPPED_BYTES)
            elif may_be_pipe and path.is_fifo():
                with path.open("rb") as file:
                    self.data = self._drain(file)
            else:
                raise InputError(f"{path} is not a regular file")
        except OSError as error:
            raise InputError(f"cannot read {path}: {error.strerror}") from error

    def _load(self, file: BinaryIO, min_mapped_bytes: int) -> memoryview:
        status = os.fstat(file.fileno())
        self.permissions &= status.st_mode
        self._stamp = _stamp_of(status)
        if status.st_size < min_mapped_bytes:
            data = file.read(status.st_size)
            if _stamp_of(os.fstat(file.fileno())) != self._stamp:
                raise InputError(f"{self.path} changed while it was read; load it again")
            return memoryview(data)
        self._descriptor = os.dup(file.fileno())
        weakref.finalize(self, os.close, self._descriptor)
        self._mapping = mmap.mmap(self._descriptor, 0, access=mmap.ACCESS_READ)
        return memoryview(self._mapping)

    def _drain(self, pipe: BinaryIO) -> memoryview:
        data = bytearray()
        while piece := pipe.read(_PIPED_PIECE_BYTES):
            data += piece
            if len(data) > MAX_PIPED_BYTES:
                raise InputError(f"{self.path} is a pipe of more than {MAX_PIPED_BYTES >> 30} GiB; save it to a file")
        return memoryview(bytes(data))

    def check(self) -> None:
        """Raise if a mapped file was written to. One that was renamed over or deleted is still whole."""
        if self._mapping is not None and _stamp_of(os.fstat(self._descriptor)) != self._stamp:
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


def _stamp_of(status: os.stat_result) -> tuple[int, int]:
    return status.st_size, status.st_mtime_ns
