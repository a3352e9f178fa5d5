"""Keeps a model's large constants out of memory: they lie in mapped files, whose pages are handed back as we go."""

import mmap
import weakref
from collections.abc import Callable
from typing import Any

from grappler.errors import InputError
from grappler.graph.kinds import Kind
from grappler.schema.dtypes import Array

MIN_SPILLED_BYTES = 16 << 10
MAX_RESIDENT_BYTES = 8 << 20  # of the constants that were looked at before the latest

_SEGMENT_BYTES = 256 << 20  # each mapping takes a file descriptor, so many constants share one
_ALIGNMENT = 64


class Spill:
    """Temporary files for the constants that rewrites make. They have no names, and go when this does."""

    def __init__(self, release_all: Callable[[], None]) -> None:
        """`release_all` hands back the pages of the model's input files, and calls `release`."""
        self._release_all = release_all
        self._segments: list[_Segment] = []
        self._resident: set[int] = set()  # kinds
        self._n_resident_bytes = 0

    def keep(self, data: memoryview) -> memoryview:
        """A read-only copy, which takes no memory until it is read."""
        self._make_room(len(data))  # it was made of about as many, which a pass may have asked for long before
        try:
            if not self._segments or self._segments[-1].n_free_bytes < len(data):
                self._segments.append(_Segment(max(len(data), _SEGMENT_BYTES)))
            return self._segments[-1].append(data)
        except OSError as error:
            raise InputError(
                f"cannot write rewritten weights to a temporary file: {error.strerror}; set TMPDIR to another folder"
            ) from error

    def note_read(self, kind_id: int, n_bytes: int) -> None:
        """A constant is about to be read."""
        if kind_id not in self._resident:
            self._make_room(n_bytes)
            self._resident.add(kind_id)

    def _make_room(self, n_bytes: int) -> None:
        if self._n_resident_bytes + n_bytes > MAX_RESIDENT_BYTES:
            self._release_all()
        self._n_resident_bytes += n_bytes

    def release(self) -> None:
        """Hand the pages read so far back to the system. They are read again on demand."""
        for segment in self._segments if hasattr(mmap, "MADV_DONTNEED") else ():
            segment.mapping.madvise(mmap.MADV_DONTNEED)
        self._resident.clear()
        self._n_resident_bytes = 0


class _Segment:
    """Filled through the file and not the mapping, so that a full disk is an error and no signal."""

    def __init__(self, n_bytes: int) -> None:
        import tempfile  # few runs need it

        self._file = tempfile.TemporaryFile()  # noqa: SIM115
        weakref.finalize(self, self._file.close)
        self._file.truncate(n_bytes)
        self.mapping = mmap.mmap(self._file.fileno(), n_bytes, access=mmap.ACCESS_READ)
        self.n_free_bytes = n_bytes

    def append(self, data: memoryview) -> memoryview:
        start = self._file.seek(len(self.mapping) - self.n_free_bytes)
        self._file.write(data)
        self._file.flush()
        self.n_free_bytes -= len(data) + -len(data) % _ALIGNMENT
        return memoryview(self.mapping)[start : start + len(data)]


class PagedConstant(Kind):
    """A Const that tells the spill whenever its value is asked for."""

    def __init__(self, spill: Spill, *arguments: Any) -> None:
        super().__init__(*arguments)
        self._spill = spill

    @property
    def value(self) -> Array | None:
        value = super().value  # cached in the instance's dictionary
        if value is not None and value.nbytes >= MIN_SPILLED_BYTES:
            self._spill.note_read(self.id, value.nbytes)
        return value

    @value.setter
    def value(self, value: Array | None) -> None:
        vars(self)["value"] = value
