"""Gzip, tar and zip archives to temporary files.

An archive is untrusted. Only plain files and folders are made, never a link, so no name can lead out of the copy.
"""

import errno
import gzip
import io
import os
import posixpath
import re
import shutil
import stat
import tarfile
import zipfile
import zlib
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import IO, Any

from grappler.errors import InputError
from grappler.formats.archives import SNIFFED_BYTES, Packing, packing_of
from grappler.formats.copies import Copy
from grappler.formats.paths import Place
from grappler.formats.prefixes import STATE_FILE
from grappler.wording import format_bytes

MAX_UNPACKED_BYTES = 64 << 30
ALWAYS_ALLOWED_BYTES, MAX_GROWTH = 1 << 30, 100  # weights shrink by a tenth, and text to a tenth or so
MAX_MEMBERS = 100_000
MAX_LAYERS = 3  # a build server puts a zip around a .tar.gz

_PIECE_BYTES = 1 << 20
_MAX_LINK_BYTES, _MAX_LINK_HOPS = 4096, 8
_UTF8_NAME, _ENCRYPTED = 1 << 11, 1  # among a zip member's flags
_OUTWARD = re.compile(r"^(/|\.\./)+")
_LITTER = re.compile(r"__MACOSX|\._.*|\.DS_Store")


def unpack(archive: IO[bytes], origin: Place | str, names_only: bool = False) -> Copy:
    """The copy's root is a folder, or the one file of a plain .gz. With `names_only` its files are mostly empty."""
    limit = min(MAX_UNPACKED_BYTES, max(ALWAYS_ALLOWED_BYTES, MAX_GROWTH * archive.seek(0, os.SEEK_END)))
    copy, label = Copy(origin), str(origin)
    with copy.filling(), _blaming(label):
        files = _Unpacker(copy, label, limit, names_only).run(archive)
        for _ in range(MAX_LAYERS - 1):
            if len(files) != 1 or not _packing_of_file(files[0]):
                break
            inner = files[0].rename(copy.root.with_name("inner"))
            shutil.rmtree(copy.root, ignore_errors=True)
            with inner.open("rb") as file:
                files = _Unpacker(copy, label, limit, names_only).run(file)
            inner.unlink()
    return copy


def _packing_of_file(path: Path) -> Packing | None:
    with path.open("rb") as file:
        return packing_of(file.read(SNIFFED_BYTES))


@contextmanager
def _blaming(label: str) -> Iterator[None]:
    try:
        yield
    except InputError:
        raise
    except EOFError:
        raise InputError(f"{label} is a truncated archive; the download may have failed") from None
    except (tarfile.TarError, zipfile.BadZipFile, gzip.BadGzipFile, zlib.error, ValueError) as error:
        raise InputError(f"{label} is a truncated or corrupt archive: {error}") from error
    except RuntimeError as error:  # such as a method of compression that zipfile lacks
        raise InputError(f"cannot unpack {label}: {error}; unpack it first") from error
    except OSError as error:
        hint = "; set TMPDIR to a folder with more room" if error.errno == errno.ENOSPC else ""
        raise InputError(f"cannot unpack {label}: {error.strerror or error}{hint}") from error
    except Exception as error:
        if type(error).__name__ != "LZMAError":  # not every Python has its module
            raise
        raise InputError(f"{label} is a truncated or corrupt archive: {error}") from error


class _Meter(io.RawIOBase):
    """A stream that reports how far it was read."""

    def __init__(self, stream: io.BufferedIOBase, check: Callable[[int], None]) -> None:
        self._stream, self._check = stream, check

    def readable(self) -> bool:
        return True

    def readinto(self, buffer: Any) -> int:
        n_bytes = self._stream.readinto(buffer)
        self._check(self._stream.tell())
        return n_bytes


class _StrictHeader(tarfile.TarInfo):
    """Tarfile takes a missing or damaged header for the end, and would lose the rest in silence."""

    @classmethod
    def fromtarfile(cls, archive: tarfile.TarFile) -> "_StrictHeader":
        try:
            return super().fromtarfile(archive)
        except tarfile.HeaderError as error:
            if type(error).__name__ == "EOFHeaderError":  # the true end, whose class is not public
                raise
            raise tarfile.ReadError(str(error)) from error


class _Unpacker:
    def __init__(self, copy: Copy, label: str, limit: int, names_only: bool) -> None:
        self._copy, self._label, self._limit, self._names_only = copy, label, limit, names_only
        self._n_bytes = self._n_members = 0
        self._start: str | None = None
        self._files: set[Path] = set()
        self._links: dict[Path, Path | None] = {}  # to their targets; None for one outside

    def run(self, archive: IO[bytes]) -> list[Path]:
        """Returns the files."""
        archive.seek(0)
        packing = packing_of(archive.read(SNIFFED_BYTES))
        archive.seek(0)
        if packing is Packing.ZIP:
            self._unzip(archive)
        elif packing is Packing.TAR:
            self._untar(archive)
        elif packing is Packing.GZIP:
            self._gunzip(archive)
        else:  # it was only named like an archive
            self._write(self._copy.root, archive)
        self._copy_linked_files()
        return list(self._files)

    def _gunzip(self, archive: IO[bytes]) -> None:
        stream = io.BufferedReader(_Meter(gzip.GzipFile(fileobj=archive, mode="rb"), self._check_size))
        if packing_of(stream.peek(SNIFFED_BYTES)) is not Packing.TAR:
            self._write(self._copy.root, stream)
            return
        self._untar(stream)
        while stream.read(_PIECE_BYTES):  # the checksum comes last
            pass

    def _untar(self, stream: IO[bytes]) -> None:
        self._copy.root.mkdir()
        with tarfile.open(fileobj=stream, mode="r|", encoding="utf-8", tarinfo=_StrictHeader) as tar:
            for member in tar:
                self._count(member.size)
                if (path := self._place(member.name)) is None:
                    continue
                if member.isdir():
                    path.mkdir(parents=True, exist_ok=True)
                elif member.issym():
                    self._note_link(path, member.linkname)
                elif member.islnk():
                    self._links[path] = self._within(member.linkname.removeprefix(self._start or ""))
                elif member.isreg() and (data := tar.extractfile(member)):
                    self._write(path, data)
                else:
                    self._copy.left_out[path] = f"{path} is not a regular file"

    def _unzip(self, archive: IO[bytes]) -> None:
        self._copy.root.mkdir()
        if not zipfile.is_zipfile(archive):  # its table of contents comes last
            raise EOFError
        with zipfile.ZipFile(archive) as packed:
            for member in packed.infolist():
                self._count(member.file_size)  # zipfile gives no more than this
                if member.flag_bits & _ENCRYPTED:
                    raise InputError(f"{self._label} is encrypted; unpack it first")
            for member in packed.infolist():
                if (path := self._place(name := _name_in_zip(member))) is None:
                    continue
                with packed.open(member) as data:
                    if name.endswith("/"):
                        path.mkdir(parents=True, exist_ok=True)
                    elif stat.S_ISLNK(member.external_attr >> 16):
                        self._note_link(path, os.fsdecode(data.read(_MAX_LINK_BYTES)))
                    else:
                        self._write(path, data)

    def _place(self, name: str) -> Path | None:
        """None for what macOS adds. All names may start alike with "/" or "../", as after `zip -r m.zip ../m`."""
        if any(map(_LITTER.fullmatch, name.split("/"))):
            return None
        plain = f"{posixpath.normpath(name)}/"
        if self._start is None:
            self._start = plain.removesuffix(_OUTWARD.sub("", plain))
        if (path := self._within(plain.removeprefix(self._start))) is None:
            raise InputError(f"{self._label} holds {name!r}, which would lie outside the folder that it is unpacked in")
        return path

    def _within(self, name: str) -> Path | None:
        path = Path(os.path.normpath(self._copy.root / name))
        is_outward = _OUTWARD.match(f"{posixpath.normpath(name)}/")
        return path if path.is_relative_to(self._copy.root) and not is_outward else None  # Windows has other ways out

    def _write(self, path: Path, data: IO[bytes]) -> None:
        path.parent.mkdir(parents=True, exist_ok=True)
        with path.open("wb") as file:
            file.write(start := data.read(SNIFFED_BYTES))
            if not self._names_only or path.name == STATE_FILE or (packing_of(start) and not self._files):
                shutil.copyfileobj(data, file, _PIECE_BYTES)
        self._files.add(path)
        self._links.pop(path, None)  # of two members with one name, the later counts

    def _note_link(self, path: Path, target: str) -> None:
        self._links[path] = self._within(posixpath.join(path.parent.relative_to(self._copy.root).as_posix(), target))

    def _copy_linked_files(self) -> None:
        for path, target in self._links.items():
            for _ in range(_MAX_LINK_HOPS):
                target = self._links[target] if target in self._links and target != path else target
            if target not in self._files:
                self._copy.left_out[path] = f"{path} is a link to no file of the archive"
            elif target != path:
                self._count(target.stat().st_size)
                path.parent.mkdir(parents=True, exist_ok=True)
                shutil.copyfile(target, path)

    def _count(self, n_bytes: int) -> None:
        self._n_members += 1
        self._n_bytes += max(n_bytes, 0)
        if self._n_members > MAX_MEMBERS:
            raise InputError(f"{self._label} holds more than {MAX_MEMBERS:,} files; if you trust it, unpack it first")
        self._check_size(self._n_bytes)

    def _check_size(self, n_bytes: int) -> None:
        if n_bytes > self._limit:
            raise InputError(
                f"{self._label} unpacks to more than {format_bytes(self._limit)}, the limit for its size; "
                "if you trust it, unpack it first"
            )


def _name_in_zip(member: zipfile.ZipInfo) -> str:
    """Windows PowerShell writes backslashes. Other tools write UTF-8 without saying so, which zipfile takes for DOS."""
    name = member.filename.replace("\\", "/")
    try:
        return name if member.flag_bits & _UTF8_NAME else name.encode("cp437").decode()
    except UnicodeError:
        return name
