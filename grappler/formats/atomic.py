"""Writes that either happen whole or leave the old output as it was.

An output is made in a hidden folder beside its place, which only its owner can enter, and is then moved there.
"""

import ctypes
import os
import re
import shutil
import stat
import sys
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager, suppress
from pathlib import Path

from grappler.errors import InputError
from grappler.formats import links
from grappler.formats.paths import Place, real_path
from grappler.formats.termination import unwinding_on_termination

_PARTIAL = ".partial"
_AT_FDCWD, _RENAME_EXCHANGE = -100, 2


@contextmanager
def replacing(target: Path) -> Iterator[Path]:
    """A path to make a file or a folder at. When the block ends, that takes the place and permissions of `target`."""
    final = _destination(target)
    staging = final.with_name(f"{_staging_prefix(final)}{os.urandom(4).hex()}{_PARTIAL}")
    with unwinding_on_termination(), ExitStack() as cleanup:
        try:
            final.parent.mkdir(parents=True, exist_ok=True)
            cleanup.callback(_remove, staging)
            staging.mkdir(mode=0o700)
            cleanup.enter_context(locking(staging))
            yield (new := staging / "new")
            _inherit_permissions(new, final)
            if final.exists() and (final.is_dir() or new.is_dir()):
                with _staying_in(final):
                    _exchange(new, final, aside=staging.with_suffix(".old"))
            else:
                new.replace(final)
        except OSError as error:
            raise InputError(f"cannot write {target}: {error.strerror or error}") from error


def write_file(target: Place, data: bytes) -> None:
    """A small one, which remote storage takes in one request."""
    if not isinstance(target, Path):
        target.write_bytes(data)
        return
    with replacing(target) as temporary:
        temporary.write_bytes(data)


def discard_leftovers(target: Place, is_sole_writer: bool = False) -> None:
    """Remove what killed writes to `target` left. A write that is under way holds a lock, and is spared."""
    if not isinstance(target, Path):  # the next upload does that
        return
    final = _destination(target)
    pattern = re.compile(f"{re.escape(_staging_prefix(final))}[0-9a-f]{{8}}{_PARTIAL}")
    with suppress(OSError):
        for name in filter(pattern.fullmatch, os.listdir(final.parent)):
            with locking(final.parent / name) as is_ours:
                if is_ours or (is_ours is None and is_sole_writer):
                    _remove(final.parent / name)


@contextmanager
def locking(path: Path) -> Iterator[bool | None]:
    """Gives whether we hold the lock of a file or folder, or None where there are no locks, as on some networks."""
    with ExitStack() as cleanup:
        is_ours: bool | None = True
        try:
            import fcntl

            descriptor = os.open(path, os.O_RDONLY | os.O_NONBLOCK)
            cleanup.callback(os.close, descriptor)
            fcntl.flock(descriptor, fcntl.LOCK_EX | fcntl.LOCK_NB)
        except BlockingIOError:
            is_ours = False
        except (OSError, ImportError):
            is_ours = None
        yield is_ours


def _destination(target: Path) -> Path:
    """Through links, but never into a cache: there the link itself is replaced."""
    real = real_path(target)
    return real_path(target.parent) / target.name if links.is_named_by_content(real) and real.is_file() else real


def _staging_prefix(target: Path) -> str:
    return f".{os.fsdecode(os.fsencode(target.name)[:200])[:100]}."


def _inherit_permissions(new: Path, old: Path) -> None:
    if new.is_symlink() or not old.exists() or new.is_dir() != old.is_dir() or new.samefile(old):
        return
    for entry in new.iterdir() if new.is_dir() else ():
        _inherit_permissions(entry, old / entry.name)
    status = old.stat()
    if hasattr(os, "chown"):
        for owner in ((-1, status.st_gid), (status.st_uid, -1)):
            with suppress(OSError):  # only root may give a file away
                os.chown(new, *owner)
    with suppress(OSError):  # some file systems have no modes
        new.chmod(stat.S_IMODE(status.st_mode))


def _remove(path: Path) -> None:
    if path.is_symlink() or not path.is_dir():
        with suppress(OSError):
            path.unlink()
        return
    for folder, _, _ in os.walk(path):  # nothing leaves a folder that is read-only
        with suppress(OSError):
            Path(folder).chmod(0o700)
    shutil.rmtree(path, ignore_errors=True)


@contextmanager
def _staying_in(folder: Path) -> Iterator[None]:
    """If we work within a folder that is replaced, relative paths must lead into the new one."""
    working = None
    with suppress(OSError):  # it may have been deleted
        working = Path.cwd()
    yield
    if working is not None and working.is_relative_to(folder) and working.is_dir():
        os.chdir(working)


def _exchange(new: Path, old: Path, aside: Path) -> None:
    """In one step where the system can, so that `old` is never missing. Else a kill may leave it at `aside`."""
    exchange = getattr(ctypes.CDLL(None), "renameat2", None) if sys.platform == "linux" else None
    if exchange and exchange(_AT_FDCWD, bytes(new), _AT_FDCWD, bytes(old), _RENAME_EXCHANGE) == 0:
        return
    try:
        old.rename(aside)
        new.rename(old)
    finally:
        if aside.exists():
            aside.rename(new if old.exists() else old)
