"""Remote files to temporary ones.

A folder is first copied as an outline, whose files are empty. The rules for local folders find the model in that, and
only its files are downloaded.
"""

from collections.abc import Iterable
from pathlib import Path

from grappler.errors import InputError
from grappler.formats import folders, prefixes
from grappler.formats.copies import Copy
from grappler.formats.search import files_of_model
from grappler.formats.urls import Entry, Url


def list_files(url: Url) -> dict[Url, Entry]:
    """All that the model or checkpoint at `url` may be made of. Empty if nothing is there."""
    entry = url.entry()
    if entry is None and (within := url.files()):
        return within
    found = {} if entry is None else {url: entry}
    if url.is_on_the_web or not url.parts:
        return found
    if found and url.name.lower() in (*folders.GRAPH_FILES, prefixes.STATE_FILE):
        return url.parent.files()
    prefix = prefixes.prefix_of(Path(url.name)).name if found else url.name
    # The folder may be a large one, so it is listed only if there is a checkpoint.
    if any((url.parent / f"{prefix}{suffix}").is_file() for suffix in (".index", *([] if found else [".meta"]))):
        beside = url.parent.files(depth=1)
        found |= {file: beside[file] for file in beside if prefixes.prefix_of(Path(file.name)).name == prefix}
    return found


def path_in(copy: Copy, url: Url) -> Path:
    path = copy.root.joinpath(*url.parts)
    if not path.is_relative_to(copy.root) or ".." in path.parts:  # on Windows, by a drive or a backslash
        raise InputError(f"{url} has a name that no local file can have")
    return path


def outline(url: Url, files: Iterable[Url]) -> Copy:
    copy = Copy(url.top)
    with copy.filling():
        for file in files:
            (path := path_in(copy, file)).parent.mkdir(parents=True, exist_ok=True)
            file.download(path) if file.name == prefixes.STATE_FILE else path.touch()
    return copy


def fetch_file(url: Url) -> Copy:
    if not url.is_file():
        raise InputError(f"{url} is not a file" if url.exists() else f"{url} does not exist")
    with (copy := outline(url, [url])).filling():
        url.download(path_in(copy, url))
    return copy


def fetch(url: Url, is_checkpoint: bool = False) -> Copy:
    """The model, or else the checkpoint, that `url` stands for."""
    if not (files := list_files(url)):
        raise InputError(f"{url} does not exist")
    with (copy := outline(url, files)).filling():
        path = path_in(copy, url)
        needed = set(prefixes.checkpoint_files(prefixes.find_prefix(path)) if is_checkpoint else _model_files(path))
        fetched = {file: files[file] for file in files if file == url or path_in(copy, file) in needed}
        for file in fetched:
            file.download(path_in(copy, file))
        if len(fetched) > 1 and not fetched.items() <= list_files(url).items():
            raise InputError(f"{url} changed while it was read; load it again")
    return copy


def _model_files(path: Path) -> list[Path]:
    graph_file = folders.find_graph_file(path, notes=[])
    if graph_file.name.lower() in folders.GRAPH_FILES:
        return [graph_file, *files_of_model(graph_file.parent)]
    return [graph_file, *prefixes.checkpoint_files(prefixes.prefix_of(graph_file))]
