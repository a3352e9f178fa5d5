"""A model to remote storage, where no folder can be put in place in one step.

A SavedModel is uploaded to a hidden folder beside its place, while the old one is still whole. Then the old graph goes,
the files move within the store, and the new graph comes last. So a folder that has a graph is always a whole model.
"""

from collections.abc import Collection
from contextlib import suppress
from pathlib import Path

from grappler.errors import InputError
from grappler.formats import folders
from grappler.formats.copies import Copy
from grappler.formats.digests import digest_content
from grappler.formats.model import ModelFile
from grappler.formats.paths import relative_to
from grappler.formats.termination import unwinding_on_termination
from grappler.formats.urls import Url
from grappler.formats.writing import write_model


class UnfinishedError(InputError):
    """An output was changed, and is not whole."""


def upload_model(model: ModelFile, target: Url, disposable: Collection[Path] = ()) -> list[Path]:
    """Like `write_model`."""
    with unwinding_on_termination():
        copy = Copy(target)
        try:
            write_model(model, copy.root)
            if model.is_saved_model:
                return _upload_folder(copy.root, target, disposable, model.notes)
            if target.is_in_object_store:
                target.upload(copy.root)
            else:
                _replace(target, {target: copy.root}, obsolete=[])
            return []
        finally:
            copy.remove()


def was_interrupted(target: Url) -> bool:
    """Whether a write there did not end, so that what the folder holds may be ours."""
    return bool(_staging_of(target).files())


def _staging_of(target: Url) -> Url:
    return target.parent / f".{target.name}.partial"


def _upload_folder(folder: Path, target: Url, disposable: Collection[Path], notes: list[str]) -> list[Path]:
    new = {file.relative_to(folder): file for file in sorted(folder.rglob("*")) if file.is_file()}
    old = [relative_to(file, target) for file in target.files()]
    others = [path for path in old if not (folders.is_part_of_model(path) or path in disposable)]
    kept = [path for path in others if path not in new or digest_content(target / path) != digest_content(new[path])]
    notes += [f"{target / path} is kept, though the input has another of that name" for path in kept if path in new]
    uploads = {target / path: new[path] for path in sorted(new.keys() - others, key=_graph_last)}
    obsolete = [path for path in old if _is_graph(path) or not (path in new or path in others)]
    _replace(target, uploads, [target / path for path in sorted(obsolete, key=_graph_last, reverse=True)])
    return kept


def _is_graph(path: Path) -> bool:
    return str(path).lower() in folders.GRAPH_FILES


def _graph_last(path: Path) -> tuple[bool, Path]:
    return _is_graph(path), path


def _replace(target: Url, uploads: dict[Url, Path], obsolete: list[Url]) -> None:
    """Each in its order. The last is staged under another name, so that nothing takes that folder for a model."""
    staging, is_resumed = _staging_of(target), was_interrupted(target)
    *companions, last = uploads
    staged = {url: staging / relative_to(url, target) for url in companions} | {last: staging / f"{last.name}.partial"}
    try:
        for url, file in uploads.items():
            staged[url].upload(file)
    except BaseException:
        if not is_resumed:
            with suppress(InputError):  # the store may be out of reach
                staging.remove_folder()
        raise
    try:
        for url in obsolete:
            url.unlink()
        for url in uploads:
            url.take(staged[url])
    except InputError as error:
        raise UnfinishedError(
            f"{error}; {target} may be unfinished, with the rest of its files in {staging}"
        ) from error
    staging.remove_folder()
