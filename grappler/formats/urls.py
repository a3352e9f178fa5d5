"""Files and folders in remote storage, through fsspec. A Url has the methods of a Path that we need."""

import re
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field, replace
from pathlib import Path, PurePath, PurePosixPath
from typing import Any, NamedTuple
from urllib.parse import quote

from grappler.errors import InputError

MAX_SILENT_SECONDS = 60  # of a web server

_FORM = re.compile(r"([A-Za-z][A-Za-z0-9+.-]+)://([^/]*)(.*)", re.DOTALL)
_PASSWORD = re.compile(r":[^:/]*@")
_WEB = ("http", "https")
_ALLOWED_ON_THE_WEB = "%/:?@[]!$&'()*+,;="
# These have no folders, and show a file only when it is whole. Asked to make a folder, they would create a bucket.
_OBJECT_STORES = ("s3", "s3a", "gs", "gcs", "az", "abfs", "abfss", "oss")


class Entry(NamedTuple):
    """What a store says of a file."""

    n_bytes: int
    tag: str | None  # changes with the content; not every store has one

    @classmethod
    def of(cls, info: dict[str, Any]) -> "Entry":
        return cls(info.get("size") or 0, info.get("ETag") or info.get("etag"))


@dataclass(frozen=True, order=True, repr=False)
class Url:
    """Whatever goes wrong in the store is raised as an InputError."""

    protocol: str
    host: str  # or bucket
    parts: tuple[str, ...]
    query: str = ""  # of a web address, from its "?"
    typed_path: str = field(default="", compare=False)  # of a web address: a server may mind a last or a double slash

    @classmethod
    def parse(cls, text: str) -> "Url":
        if not (match := _FORM.fullmatch(text)):
            raise InputError(f"{text} is no URL of the form PROTOCOL://PLACE/PATH; in Python, give a URL as a str")
        protocol, host, rest = match[1].lower(), match[2], match[3]
        if protocol not in _WEB:
            return cls(protocol, host, ()) / rest
        path, mark, query = rest.partition("#")[0].partition("?")
        return cls(protocol, host, (), mark + query, path) / path

    def __str__(self) -> str:
        """Without a password or a query, which may be a signature: this goes into reports."""
        return "/".join((f"{self.protocol}://{_PASSWORD.sub('@', self.host)}", *self.parts))

    __repr__ = __str__

    def __truediv__(self, other: str | PurePath) -> "Url":
        parts = list(self.parts)
        for part in other.parts if isinstance(other, PurePath) else other.split("/"):
            if part == "..":
                del parts[-1:]
            elif part not in ("", "."):
                parts.append(part)
        return replace(self, parts=tuple(parts))

    @property
    def address(self) -> str:
        path = "/".join(("", *self.parts))
        if self.is_on_the_web:
            path = self.typed_path if self.top / self.typed_path == self else path
            path = quote(path + self.query, _ALLOWED_ON_THE_WEB, errors="surrogateescape")
        return f"{self.protocol}://{self.host}{path}"

    @property
    def name(self) -> str:
        return self.parts[-1] if self.parts else self.host.rpartition("@")[2]

    @property
    def suffix(self) -> str:
        return PurePosixPath(*self.parts).suffix

    @property
    def parent(self) -> "Url":
        return self / ".."

    @property
    def parents(self) -> list["Url"]:
        return [replace(self, parts=self.parts[:n_parts]) for n_parts in reversed(range(len(self.parts)))]

    @property
    def top(self) -> "Url":
        return replace(self, parts=())

    def absolute(self) -> "Url":
        return self

    @property
    def is_on_the_web(self) -> bool:
        """A web server gives single files: it lists no folder, and takes no output."""
        return self.protocol in _WEB

    @property
    def is_in_object_store(self) -> bool:
        return self.protocol in _OBJECT_STORES

    def exists(self) -> bool:
        return self._info() is not None

    def is_dir(self) -> bool:
        return (info := self._info()) is not None and info["type"] == "directory"

    def is_file(self) -> bool:
        return self.entry() is not None

    def entry(self) -> Entry | None:
        if (info := self._info()) is None or info["type"] == "directory":
            return None
        entry = Entry.of(info)
        # A web server's tag, often just a time and a size, tells apart only the versions of one address.
        return entry._replace(tag=f"{entry.tag} {self.address}") if self.is_on_the_web and entry.tag else entry

    def files(self, depth: int | None = None) -> dict["Url", Entry]:
        """Those in this folder, in order of name."""
        if self.is_on_the_web:
            return {}
        with self._reaching("list") as (store, path):
            found = store.find(path, maxdepth=depth, detail=True)
        start = f"{path.rstrip('/')}/"
        names = {tuple(name[len(start) :].split("/")): info for name, info in found.items() if name.startswith(start)}
        folders = {parts[:n_parts] for parts in names for n_parts in range(1, len(parts))}
        # Some tools mark a folder with an empty file of its name, with or without a slash, or with Hadoop's suffix.
        return {
            replace(self, parts=self.parts + parts): Entry.of(names[parts])
            for parts in sorted(names.keys() - folders)
            if {"", ".", ".."}.isdisjoint(parts) and not parts[-1].endswith("_$folder$")
        }

    def pieces(self, n_bytes: int) -> Iterator[bytes]:
        with self._reaching("read") as (store, path):
            options = {"block_size": 0} if self.is_on_the_web else {}  # as a stream: not every server gives ranges
            with store.open(path, "rb", **options) as file:
                while piece := file.read(n_bytes):
                    yield piece

    def read_bytes(self) -> bytes:
        with self._reaching("read") as (store, path):
            return store.cat_file(path)

    def download(self, file: Path) -> None:
        with self._reaching("read") as (store, path):
            store.get_file(path, str(file))

    def write_bytes(self, data: bytes) -> None:
        with self._writing() as (store, path):
            store.pipe_file(path, data)

    def upload(self, file: Path) -> None:
        with self._writing() as (store, path):
            store.put_file(str(file), path)

    def take(self, other: "Url") -> None:
        """Move another file of this store here."""
        with other._reaching("read") as (_, source), self._writing() as (store, path):
            if self.is_in_object_store:  # their `mv` does the same, but takes brackets in a name for a pattern
                store.cp_file(source, path)
                store.rm_file(source)
            else:
                if store.exists(path):  # SFTP renames over nothing
                    store.rm_file(path)
                store.mv(source, path)

    def unlink(self) -> None:
        with self._reaching("remove") as (store, path):
            store.rm_file(path)

    def remove_folder(self) -> None:
        for file in self.files():
            file.unlink()
        if not self.is_in_object_store and self.exists():
            with self._reaching("remove") as (store, path):
                for folder, _, _ in list(store.walk(path, topdown=False)):
                    store.rmdir(folder)

    def check_writable(self) -> None:
        if self.is_on_the_web:
            raise InputError(f"cannot write {self}: a web address can only be read")

    def _info(self) -> dict[str, Any] | None:
        with self._reaching("reach") as (store, path):
            try:
                return store.info(path)
            except FileNotFoundError as error:
                if self.is_on_the_web and error.__cause__ and getattr(error.__cause__, "status", None) != 404:
                    raise error.__cause__ from None  # fsspec calls any failure on the web a missing file
                return None

    @contextmanager
    def _writing(self) -> Iterator[tuple[Any, str]]:
        with self._reaching("write") as (store, path):
            if not self.is_in_object_store:
                store.makedirs(path.rpartition("/")[0] or "/", exist_ok=True)
            yield store, path

    @contextmanager
    def _reaching(self, verb: str) -> Iterator[tuple[Any, str]]:
        """The file system, and our path in it."""
        try:
            from fsspec.core import url_to_fs
        except ImportError:
            raise InputError(f"{self} is a URL, which needs fsspec: pip install 'tf-grappler[remote]'") from None
        try:
            store, path = url_to_fs(self.address, **(_web_settings() if self.is_on_the_web else {}))
            store.invalidate_cache()  # other processes write there too
            yield store, path
        except (InputError, MemoryError):
            raise
        except Exception as error:  # each store has errors of its own
            raise InputError(f"cannot {verb} {self}: {_cause(error)}") from error


def _web_settings() -> dict[str, Any]:
    """By default aiohttp ignores the proxy's variables, and ends any download after five minutes.

    It also respells the escapes in an address, which breaks a signature of it.
    """
    from aiohttp import ClientTimeout

    patience = ClientTimeout(total=None, sock_connect=MAX_SILENT_SECONDS, sock_read=MAX_SILENT_SECONDS)
    return {"encoded": True, "client_kwargs": {"trust_env": True, "timeout": patience, "requote_redirect_url": False}}


def _cause(error: Exception) -> str:
    if isinstance(status := getattr(error, "status", None), int):  # its text would repeat the query
        return f"the server answered {status} {getattr(error, 'message', '')}".strip()
    return getattr(error, "strerror", None) or str(error) or type(error).__name__
