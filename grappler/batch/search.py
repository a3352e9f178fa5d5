"""Finding the models in a folder, and the files that make up a model."""

import os
from collections.abc import Collection, Iterator
from fnmatch import fnmatchcase
from pathlib import Path

from grappler.formats import folders

MODEL_SUFFIXES = (".pb", ".pbtxt", ".meta")
# They have a model's suffix, and are known to hold no graph.
_COMPANIONS = (
    folders.FINGERPRINT_FILE,
    folders.KERAS_FILE.name,
    "tfhub_module.pb",
    "*label_map.pbtxt",
    "config.pbtxt",
    "projector_config.pbtxt",
)


def real_path(path: Path) -> Path:
    """Unlike `Path.resolve`, it takes a link that leads to itself."""
    return Path(os.path.realpath(path))


def find_models(path: Path, ignored: Collection[Path]) -> Iterator[Path]:
    """The model at `path`, or those under it in order of name, leaving out the real paths `ignored`."""
    if not path.is_dir():
        yield path.parent if path.name.lower() in folders.GRAPH_FILES and path.exists() else path
    elif folders.graph_file_in(path):
        yield path
    else:
        ignored = {*ignored, real_path(path)}  # a link may lead back here
        for entry in sorted(path.iterdir()):
            if _may_hold_models(entry) and real_path(entry) not in ignored:
                yield from find_models(entry, ignored)


def _may_hold_models(entry: Path) -> bool:
    name = entry.name.lower()
    if name.startswith("."):
        return False
    return entry.is_dir() or (name.endswith(MODEL_SUFFIXES) and not any(fnmatchcase(name, c) for c in _COMPANIONS))


def files_at(path: Path) -> list[Path]:
    """The regular file there, or all in the folder there."""
    return [file for file in (sorted(path.rglob("*")) if path.is_dir() else [path]) if file.is_file()]
