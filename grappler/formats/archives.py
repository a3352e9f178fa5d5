"""Telling an archive by its content or its name. A path may lead into one, as `zoo.zip/resnet/1` does."""

import enum
import os
import re
from pathlib import Path

from grappler.formats.paths import Place

SNIFFED_BYTES = 512
_SUFFIX = re.compile(r"(?<=.)\.(tar\.gz|tgz|tar|zip|gz)$", re.IGNORECASE)


class Packing(enum.Enum):
    """By how its files start."""

    GZIP = rb"\x1f\x8b"
    ZIP = rb"PK(\x03\x04|\x05\x06)"
    TAR = rb"(?s)[^\n\x08].{147}[0-7 \0]{8}.{101}ustar[ \0]"  # a model starts otherwise, though it may hold a tar file


def packing_of(data: bytes | memoryview) -> Packing | None:
    start = bytes(data[:SNIFFED_BYTES])
    return next((packing for packing in Packing if re.match(packing.value, start)), None)


def is_archive(path: Path) -> bool:
    if not (os.path.isfile(path) and os.access(path, os.R_OK)):  # noqa: PTH113 (pathlib's raises for a long name)
        return False
    with path.open("rb") as file:
        return packing_of(file.read(SNIFFED_BYTES)) is not None


def unpacked_name(name: str) -> str:
    """Without an archive's suffix."""
    return _SUFFIX.sub("", name)


def is_named_like_an_archive(place: Place) -> bool:
    return unpacked_name(place.name) != place.name


def archive_at(place: Place) -> Place | None:
    """The archive that `place` is, or leads into. Only a download would show a remote file's content."""
    if isinstance(place, Path):
        existing = next((path for path in (place, *place.parents) if os.path.lexists(path)), place)
        return existing if is_archive(existing) else None
    return next((url for url in (*place.parents[::-1], place) if is_named_like_an_archive(url) and url.is_file()), None)
