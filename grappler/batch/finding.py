"""The models at a place that a user named: in a folder, in an archive or at a URL."""

import os
from collections.abc import Collection, Iterator
from pathlib import Path
from typing import NamedTuple

from grappler.errors import InputError
from grappler.formats import archives, fetching, folders
from grappler.formats.paths import Place, is_taken, real_path, relative_to
from grappler.formats.search import find_models, top_folder
from grappler.formats.urls import Url


class Found(NamedTuple):
    source: Place
    mirrored: Place  # where it would be if archives were unpacked under their own names
    is_folder: bool


def is_there(place: Place) -> bool:
    if is_taken(place) or archives.archive_at(place):
        return True
    return bool(fetching.list_files(place) if isinstance(place, Url) else folders.checkpoint_graph(place))


def find(place: Place, ignored: Collection[Place]) -> Iterator[Found]:
    """In order of name, leaving out the real paths `ignored`. One that is not there is found, to fail alone."""
    if isinstance(place, Url):
        yield from _at_url(place, ignored)
    elif isinstance(archive := archives.archive_at(place), Path):
        yield from _in_archive(archive, relative_to(place, archive)) or [_as_named(place)]
    else:
        for path in find_models(place, ignored, with_archives=True):
            if archives.is_named_like_an_archive(path) and archives.is_archive(path):
                yield from _in_archive(path, Path())
            else:
                yield _as_named(path, path.is_dir())


def unpacked_place(place: Place) -> Place:
    return place.parent / archives.unpacked_name(place.name)


def _as_named(place: Place, is_folder: bool = False) -> Found:
    return Found(place, place if is_folder else unpacked_place(place), is_folder)


def _at_url(url: Url, ignored: Collection[Place]) -> list[Found]:
    """An archive is not downloaded to be searched: it counts as one model."""
    if archives.archive_at(url) or not (files := fetching.list_files(url)):
        return [_as_named(url)]
    copy = fetching.outline(url, files)
    left_out = {
        real_path(fetching.path_in(copy, each)) for each in ignored if isinstance(each, Url) and each.top == url.top
    }
    paths = find_models(fetching.path_in(copy, url), left_out, with_archives=True)
    return [_as_named(url.top / path.relative_to(copy.root), path.is_dir()) for path in paths]


def _in_archive(archive: Path, within: Path) -> list[Found]:
    from grappler.formats.unpacking import unpack

    try:
        with archive.open("rb") as file:
            copy = unpack(file, archive, names_only=True)
    except InputError:
        return [_as_named(archive / within)]  # the worker will say what is wrong
    unpacked = unpacked_place(archive)
    is_named_for_a_graph = folders.is_named_like_a_graph(Path(unpacked.name))  # as model.pb.zip is
    if copy.root.is_file():
        return [_as_named(archive / within)] if is_named_for_a_graph else []
    top, start = top_folder(copy.root), Path(os.path.normpath(copy.root / within))
    models = [path for path in find_models(start, (), with_archives=True) if path == start or _may_be_model(path)]
    found = []
    for model in models:
        source = archive / relative_to(model, copy.root)
        mirrored = unpacked if is_named_for_a_graph and len(models) == 1 else unpacked / relative_to(model, top)
        mirrored = source if within.parts else mirrored
        found.append(Found(source, mirrored if model.is_dir() else unpacked_place(mirrored), model.is_dir()))
    return found


def _may_be_model(path: Path) -> bool:
    """An archive within an archive is not searched: it counts as one model. A file such as log.txt.gz is none."""
    name = Path(archives.unpacked_name(path.name))
    is_one_packed_file = path.suffix.lower() == ".gz" and name.name == path.stem and path.is_file()
    return not is_one_packed_file or folders.is_named_like_a_graph(name)
