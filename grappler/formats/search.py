"""Finding the models in a folder, and the files that make up a model."""

import os
from collections.abc import Collection, Iterator
from pathlib import Path

from grappler.formats import archives, folders
from grappler.formats.paths import real_path


def find_models(path: Path, ignored: Collection[object], with_archives: bool = False) -> Iterator[Path]:
    """The model at `path`, or those under it in order of name, leaving out the real paths `ignored`."""
    if path.name.lower() in folders.GRAPH_FILES and path.is_file():
        yield path.parent
    elif not path.is_dir():
        yield path if folders.is_named_like_a_graph(path) else folders.checkpoint_graph(path) or path
    elif folders.graph_file_in(path):
        yield path
    else:
        ignored = {*ignored, real_path(path)}  # a link may lead back here
        for entry in sorted(path.iterdir()):
            if _may_hold_models(entry, with_archives) and real_path(entry) not in ignored:
                yield from find_models(entry, ignored, with_archives)


def _may_hold_models(entry: Path, with_archives: bool) -> bool:
    if entry.name.startswith(".") and entry.name != ".meta":  # the graph of a checkpoint without a name
        return False
    if entry.is_dir() or folders.is_named_like_a_graph(entry):
        return True
    is_unpacked_beside_itself = os.path.lexists(entry.with_name(archives.unpacked_name(entry.name)))
    return with_archives and archives.is_named_like_an_archive(entry) and not is_unpacked_beside_itself


def top_folder(folder: Path) -> Path:
    """Past the folders that an archive has around all of its content. A version's folder says more than that."""
    while folder.is_dir():
        entries = [entry for entry in folder.iterdir() if not entry.name.startswith(".")]
        if len(entries) != 1 or entries[0].name.isdecimal() or not entries[0].is_dir():
            break
        folder = entries[0]
    return folder


def files_at(path: Path) -> list[Path]:
    """The regular file there, or all in the folder there."""
    return [file for file in (sorted(path.rglob("*")) if path.is_dir() else [path]) if file.is_file()]


def files_of_model(path: Path) -> list[Path]:
    """Those of a SavedModel are the ones that reading it finds, through the links that may be followed."""
    if not path.is_dir() or (graph_file := folders.graph_file_in(path)) is None:
        return files_at(path)
    carried, _ = folders.list_beside(graph_file)
    return [file for file in (graph_file, *(entry.path for entry in carried.values())) if file.is_file()]
