"""Input files, mapped into memory so that weights are never copied in."""

import mmap
import os
import stat
import weakref
from pathlib import Path

from grappler.errors import InputError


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

    def release(self) -> None:
        """Hand the pages read so far back to the system. They are read again on demand."""
        if self._mapping is not None and hasattr(mmap, "MADV_DONTNEED"):
            self._mapping.madvise(mmap.MADV_DONTNEED)
