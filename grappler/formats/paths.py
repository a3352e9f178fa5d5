"""Paths as users type them."""

import os
import re
from pathlib import Path
from typing import TypeAlias, overload

from grappler.errors import InputError
from grappler.formats.urls import Url
from grappler.graph.names import suggest

GivenPath: TypeAlias = str | os.PathLike[str]
Place: TypeAlias = Path | Url

STANDARD_STREAM = "-"
_LOCAL = re.compile(r"file:(//(localhost(?=/))?)?", re.IGNORECASE)
_URL = re.compile(r"[A-Za-z][A-Za-z0-9+.-]+(::\S+)?:/")  # a Path has lost the second slash, and one letter is a drive


def place_of(given: GivenPath | Url) -> Place:
    if isinstance(given, Url):
        return given
    if not _URL.match(text := os.fspath(given)):
        return local_path(text)
    if not (start := _LOCAL.match(text)):
        return Url.parse(text)
    from urllib.request import url2pathname  # slow to import

    return local_path(url2pathname(text[start.end() :]))


def local_path(given: GivenPath) -> Path:
    text = os.fspath(given)
    if _URL.match(text):
        raise InputError(f"{text} is a URL, and only a local path works here")
    if not text or "\0" in text:
        raise InputError(f"{text!r} is no path")
    try:
        os.fsencode(text)
    except UnicodeEncodeError as error:
        raise InputError(
            f"the path {text} cannot be spelled in this locale's {error.encoding}; set PYTHONUTF8=1"
        ) from error
    return Path(os.path.expanduser(text))  # noqa: PTH111 (pathlib's raises for a file named "~draft")


@overload
def real_path(path: Path) -> Path: ...
@overload
def real_path(path: Url) -> Url: ...
def real_path(path: Place) -> Place:
    """Unlike `Path.resolve`, it takes a link that leads to itself."""
    return path if isinstance(path, Url) else Path(os.path.realpath(path))


def is_taken(place: Place) -> bool:
    """By anything, even a link to nothing."""
    return place.exists() if isinstance(place, Url) else os.path.lexists(place)


def is_within(place: Place, folder: Place) -> bool:
    return place == folder or folder in place.parents


def relative_to(place: Place, folder: Place) -> Path:
    """Of a place that is within the folder."""
    return Path(*place.parts[len(folder.parts) :])


def ends_in_slash(given: GivenPath) -> bool:
    return os.fspath(given).endswith(("/", os.sep))


def missing(path: Path) -> InputError:
    """The error for a path that does not exist. It offers what lies beside its first part that is wrong."""
    wrong = next((part for part in (*reversed(path.parents), path) if not os.path.lexists(part)), path)
    try:
        beside = sorted(os.listdir(wrong.parent))
    except OSError:
        beside = []
    return InputError(f"{path} does not exist{suggest(wrong.name, beside)}")
