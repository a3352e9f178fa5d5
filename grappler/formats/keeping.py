"""Replacing a SavedModel keeps whatever else its folder holds, such as a repository, notes or other models."""

import filecmp
import os
import shutil
from collections.abc import Collection, Iterator
from pathlib import Path

from grappler.errors import InputError
from grappler.formats import folders


def keep_others(old: Path, new: Path, disposable: Collection[Path], notes: list[str]) -> list[Path]:
    """Put in `new` all of `old` that is neither the model's nor among the relative paths `disposable`.

    Files are linked and not moved, so `old` stays whole until `new` has taken its place. Returns the relative paths
    of those that `new` would otherwise lack or hold differently.
    """
    kept = []
    for relative in _others(old, disposable):
        source, place = old / relative, new / relative
        if _is_folder(source):
            if place.is_file():
                place.unlink()
            place.mkdir(parents=True, exist_ok=True)
            continue
        is_same = place.is_file() and source.is_file() and filecmp.cmp(source, place, shallow=False)
        if place.exists():
            if not (is_same or (source.is_dir() and place.is_dir())):
                notes.append(f"{source} is kept, though the input has another of that name")
            shutil.rmtree(place) if place.is_dir() else place.unlink()
        place.parent.mkdir(parents=True, exist_ok=True)
        _link(source, place)
        kept += [] if is_same else [relative]
    return kept


def _others(folder: Path, disposable: Collection[Path]) -> Iterator[Path]:
    """Folders come before what is in them."""
    queue = [folder]
    for parent in queue:
        for path in sorted(parent.iterdir()):
            relative = path.relative_to(folder)
            if _is_folder(path):
                if os.path.ismount(path):  # removing the old folder would empty it
                    raise InputError(f"{folder} is never replaced, since another file system is mounted at {path}")
                queue.append(path)
            if not (folders.is_part_of_model(relative) or relative in disposable):
                yield relative


def _is_folder(path: Path) -> bool:
    return path.is_dir() and not path.is_symlink()


def _link(source: Path, place: Path) -> None:
    try:
        os.link(source, place, follow_symlinks=False)
    except (OSError, NotImplementedError):  # the file system has no hard links, or the file is another user's
        shutil.copy2(source, place, follow_symlinks=False)
