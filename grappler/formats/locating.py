"""From the place that a user named to local files, by way of a temporary copy for an archive or a URL."""

import io
import os
from functools import partial
from pathlib import Path
from typing import NamedTuple

from grappler.errors import InputError
from grappler.formats import archives, folders, prefixes
from grappler.formats.copies import Copy, shared
from grappler.formats.paths import Place, relative_to
from grappler.formats.search import find_models, top_folder
from grappler.formats.urls import Url

_MAX_LISTED = 5
_KERAS_FILES = {"metadata.json", "config.json"}


class Located(NamedTuple):
    path: Path
    copy: Copy | None = None  # which the path lies in, and which must be kept for as long as the path is used


def locate_file(place: Place) -> Located:
    if isinstance(place, Path):
        return Located(place)
    from grappler.formats import fetching

    copy = shared(("file", place), lambda: fetching.fetch_file(place))
    return Located(fetching.path_in(copy, place), copy)


def locate_checkpoint(place: Place) -> Located:
    """Its prefix."""
    path, copy = _locate(place, is_checkpoint=True)
    return Located(prefixes.find_prefix(top_folder(path) if copy else path), copy)


def locate_model(place: Place, notes: list[str]) -> Located:
    """Its graph's file."""
    path, copy = _locate(place, is_checkpoint=False)
    if copy is not None and path.is_dir():
        return Located(_graph_in_archive(path, copy, notes), copy)
    return Located(folders.find_graph_file(path, notes), copy)


def locate_packed_model(data: memoryview, label: str, notes: list[str]) -> tuple[Path, Copy]:
    """Likewise for an archive that came through a pipe, or as bytes."""
    from grappler.formats.unpacking import unpack

    copy = shared(object(), lambda: unpack(io.BytesIO(data), label))  # never shared, but kept as long as the others
    with copy.filling():
        return _graph_in_archive(copy.root, copy, notes) if copy.root.is_dir() else copy.root, copy


def _locate(place: Place, is_checkpoint: bool) -> Located:
    if (archive := archives.archive_at(place)) is not None:
        copy = shared(("archive", archive), lambda: _unpacked(archive, locate_file(archive)))
        within = Path(os.path.normpath(copy.root / relative_to(place, archive)))
        if not within.is_relative_to(copy.root):
            raise InputError(f"{place} leads out of the archive {archive}")
        return _past_inner_archives(within, copy, archive)
    if not isinstance(place, Url):
        return Located(place)
    from grappler.formats import fetching

    copy = shared((is_checkpoint, place), lambda: fetching.fetch(place, is_checkpoint))
    fetched = Located(fetching.path_in(copy, place), copy)
    if not archives.is_archive(fetched.path):
        return fetched
    copy = shared(("archive", place), lambda: _unpacked(place, fetched))  # such as TF Hub's, whose URLs have no suffix
    return Located(copy.root, copy)


def _past_inner_archives(path: Path, copy: Copy, origin: Place) -> Located:
    """Each takes up a part of the path, so even an archive that holds itself comes to an end."""
    while isinstance(inner := archives.archive_at(path), Path) and inner != copy.root:
        origin, within = origin / relative_to(inner, copy.root), relative_to(path, inner)
        copy = shared(("archive", origin), partial(_unpacked, origin, Located(inner, copy)))
        path = copy.root / within
    return Located(path, copy)


def _unpacked(origin: Place, archive: Located) -> Copy:
    from grappler.formats.unpacking import unpack

    with archive.path.open("rb") as file:
        copy = unpack(file, origin)
    copy.permissions &= archive.path.stat().st_mode & (archive.copy or copy).permissions
    return copy


def _graph_in_archive(folder: Path, copy: Copy, notes: list[str]) -> Path:
    """As in any folder. But who cannot look into an archive is spared naming the only model in it."""
    top = top_folder(folder)
    models = list(find_models(top, ignored=()))
    try:
        return folders.find_graph_file(top, notes)
    except InputError:
        if not models and prefixes.has_index(prefixes.find_prefix(top)):
            raise
    if len(models) == 1:
        return folders.find_graph_file(models[0], notes)
    if models:
        raise InputError(f"{folder} holds {len(models):,} models; name one: {_listing(models, ' or ')}")
    files = sorted(file for file in top.rglob("*") if file.is_file())
    if len(files) == 1:
        return files[0]  # its content tells what it is
    if {file.name for file in files} >= _KERAS_FILES:
        raise InputError(f"{folder} is a Keras (.keras) archive; export it as a SavedModel first")
    if packed := list(find_models(top, ignored=(), with_archives=True)):
        raise InputError(f"{folder} holds no model, but other archives; name one: {_listing(packed, ' or ')}")
    if copy.left_out:
        raise InputError(f"{folder} holds no model: {next(iter(copy.left_out.values()))}")
    held = f", only {_listing([file.relative_to(folder) for file in files], ', ')}" if files else ""
    raise InputError(f"{folder} holds no SavedModel and no file named like a graph{held}")


def _listing(paths: list[Path], separator: str) -> str:
    rest = [f"{len(paths) - _MAX_LISTED:,} more"] if len(paths) > _MAX_LISTED else []
    return separator.join([*map(str, paths[:_MAX_LISTED]), *rest])
