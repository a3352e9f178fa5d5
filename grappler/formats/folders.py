"""SavedModel folders: where the graph is, and which files go with it."""

import glob
import os
from pathlib import Path

from grappler.errors import InputError
from grappler.formats.model import CarriedFile, ModelFile

GRAPH_FILES = ("saved_model.pb", "saved_model.pbtxt")
FINGERPRINT_FILE = "fingerprint.pb"  # a checksum of the old graph, so it is never carried over
KERAS_FILE = Path("keras_metadata.pb")
VARIABLES_PREFIX = Path("variables", "variables")


def graph_file_in(folder: Path) -> Path | None:
    """In any letter case; the binary one if there are both."""
    try:
        files = {entry.name.lower(): entry for entry in sorted(folder.iterdir())}
    except OSError as error:
        raise InputError(f"cannot read {folder}: {error.strerror}") from error
    return next((files[name] for name in GRAPH_FILES if name in files and not files[name].is_dir()), None)


def find_graph_file(folder: Path, notes: list[str]) -> Path:
    """That of the folder, or of the highest of its numbered serving versions."""
    if found := graph_file_in(folder):
        return found
    versions = [entry for entry in folder.iterdir() if entry.name.isdecimal() and entry.is_dir()]
    for version in sorted(versions, key=lambda entry: int(entry.name), reverse=True):
        if found := graph_file_in(version):
            notes.append(f"took version {version.name}, the highest in {folder}")
            return found
    models = sorted(entry.name for entry in folder.iterdir() if entry.suffix.lower() in (".pb", ".pbtxt", ".meta"))
    hint = f"; did you mean {folder / models[0]}?" if models else ""
    raise InputError(f"{folder} is no SavedModel: it holds no saved_model.pb or saved_model.pbtxt{hint}")


def list_carried(folder: Path) -> dict[Path, CarriedFile]:
    """All in the folder but the graph, by relative path."""
    carried, root = {}, folder.resolve()
    for parent, folders, files in os.walk(folder):
        for path in (Path(parent, name) for name in sorted(folders + files)):
            relative = path.relative_to(folder)
            if str(relative).lower() in (*GRAPH_FILES, FINGERPRINT_FILE):
                continue
            if path.is_symlink() and not (path.is_file() and Path(os.path.realpath(path)).is_relative_to(root)):
                raise InputError(
                    f"{path} is a link to a folder or to outside the model's folder; "
                    "if you trust it, copy the model with `cp -rL` first"
                )
            if not (path.is_file() or path.is_dir()):
                raise InputError(f"{path} is not a regular file")
            carried[relative] = CarriedFile.at(path)
    return carried


def check_asset_name(name: str, label: str) -> None:
    if Path(name).is_absolute() or ".." in name.replace("\\", "/").split("/"):
        raise InputError(f"{label} names the asset {name!r}, which lies outside the model's folder")


def default_checkpoint(model: ModelFile) -> Path | None:
    """The prefix of a SavedModel's variables, or of the checkpoint beside a .meta file."""
    if model.path is None:
        return None
    return model.path / VARIABLES_PREFIX if model.path.is_dir() else model.path.with_suffix("")


def checkpoint_files(prefix: Path) -> list[Path]:
    if not os.path.lexists(index := Path(f"{prefix}.index")):
        return []
    shards = sorted(prefix.parent.glob(f"{glob.escape(prefix.name)}.data-*"))
    return [file for file in (index, *shards) if file.is_file()]
