"""Paths as users type them."""

import os
import re
from pathlib import Path
from typing import TypeAlias

from grappler.errors import InputError
from grappler.graph.names import suggest

GivenPath: TypeAlias = str | os.PathLike[str]

STANDARD_STREAM = "-"
_URL = re.compile(r"[A-Za-z][A-Za-z0-9+.-]+:/")  # a Path has lost the second slash, and one letter is a drive


def local_path(given: GivenPath) -> Path:
    text = os.fspath(given)
    if _URL.match(text):
        raise InputError(f"{text} is a URL, and only local paths work; copy the files or mount the storage")
    if not text or "\0" in text:
        raise InputError(f"{text!r} is no path")
    try:
        os.fsencode(text)
    except UnicodeEncodeError as error:
        raise InputError(
            f"the path {text} cannot be spelled in this locale's {error.encoding}; set PYTHONUTF8=1"
        ) from error
    return Path(os.path.expanduser(text))  # noqa: PTH111 (pathlib's raises for a file named "~draft")


def real_path(path: Path) -> Path:
    """Unlike `Path.resolve`, it takes a link that leads to itself."""
    return Path(os.path.realpath(path))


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
