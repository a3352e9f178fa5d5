"""Which symbolic links in a model may be followed.

Caches and build tools present a model as links into a store. A model from a stranger may as well link to a private
file, which would then be copied into the output.
"""

import re
from pathlib import Path

from grappler.errors import InputError
from grappler.formats.paths import real_path

TOOL_FOLDERS = frozenset({".git", ".hg", ".svn", ".dvc", ".cache"})  # no part of a model, and they may hold passwords
_DIGEST = re.compile(r"(\w+-s\d+--)?[0-9a-f]{30,}(\..*)?")  # git-annex puts the method and the size first


class Reach:
    """The files that belong to a model: those in its folder, and in the store that holds its main file."""

    def __init__(self, main_file: Path) -> None:
        self._folder = real_path(main_file.parent)
        store = _store_of(real_path(main_file))
        # A folder around the model is where it was unpacked, such as a user's home.
        self._store = None if self._folder.is_relative_to(store) else store

    def covers(self, path: Path) -> bool:
        real = real_path(path)
        if self._store is not None and real.is_relative_to(self._store):
            return not any(part.startswith(".") for part in real.relative_to(self._store).parts)
        return real.is_relative_to(self._folder) and TOOL_FOLDERS.isdisjoint(real.relative_to(self._folder).parts)


def stray_link(path: Path) -> InputError:
    if not path.exists():
        return InputError(f"{path} is a link to nothing; the download or checkout may be incomplete")
    return InputError(
        f"{path} is a link to outside the model's folder and store; if you trust it, copy the model with `cp -rL` first"
    )


def is_named_by_content(file: Path) -> bool:
    """Such a file is a cache's, and other models may share it."""
    return _DIGEST.fullmatch(file.name) is not None


def _store_of(file: Path) -> Path:
    if is_named_by_content(file):
        if file.parent.name == file.name and len(file.parents) > 3:  # git-annex: objects/xx/yy/KEY/KEY
            return file.parents[3]
        if re.fullmatch("[0-9a-f]{2}", file.parent.name):  # DVC: md5/xx/REST
            return file.parents[1]
    return file.parent
