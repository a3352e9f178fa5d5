"""Writes that either happen whole or leave the old output as it was."""

import ctypes
import os
import re
import shutil
import sys
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

from grappler.errors import InputError

_PARTIAL = ".partial"
_AT_FDCWD, _RENAME_EXCHANGE = -100, 2


@contextmanager
def replacing(target: Path) -> Iterator[Path]:
    """A path to make a file or a folder at. When the block ends, that takes the place of `target`."""
    final = Path(os.path.realpath(target))
    temporary = final.with_name(f"{_temporary_prefix(final)}{os.urandom(4).hex()}{_PARTIAL}")
    try:
        final.parent.mkdir(parents=True, exist_ok=True)
        yield temporary
        if final.exists() and (final.is_dir() or temporary.is_dir()):
            _exchange(temporary, final)
        else:
            temporary.replace(final)
    except OSError as error:
        raise InputError(f"cannot write {target}: {error.strerror or error}") from error
    finally:
        _remove(temporary)


def write_file(target: Path, data: bytes) -> None:
    with replacing(target) as temporary:
        temporary.write_bytes(data)


def discard_leftovers(target: Path) -> None:
    """Remove what killed writes to `target` left. No other write to it may be under way."""
    with suppress(OSError):
        for entry in target.parent.iterdir():
            if re.fullmatch(f"{re.escape(_temporary_prefix(target))}[0-9a-f]{{8}}{_PARTIAL}", entry.name):
                _remove(entry)


def _temporary_prefix(target: Path) -> str:
    return f".{target.name[:100]}."


def _remove(path: Path) -> None:
    with suppress(OSError):
        shutil.rmtree(path) if path.is_dir() else path.unlink()


def _exchange(new: Path, old: Path) -> None:
    """In one step where the system can, so that `old` is never missing."""
    exchange = getattr(ctypes.CDLL(None), "renameat2", None) if sys.platform == "linux" else None
    if exchange and exchange(_AT_FDCWD, bytes(new), _AT_FDCWD, bytes(old), _RENAME_EXCHANGE) == 0:
        return
    aside = new.with_suffix(".old")
    old.rename(aside)
    try:
        new.rename(old)
    except OSError:
        aside.rename(old)
        raise
    aside.rename(new)
