"""Models in folders: where the graph is, and which files go with it."""

import os
from pathlib import Path

from grappler.errors import InputError
from grappler.formats import links, prefixes
from grappler.formats.model import CarriedFile, ModelFile
from grappler.formats.paths import missing, real_path
from grappler.formats.prefixes import VARIABLES_PREFIX

GRAPH_FILES = ("saved_model.pb", "saved_model.pbtxt")
FINGERPRINT_FILE = "fingerprint.pb"  # a checksum of the old graph, so it is never carried over
KERAS_FILE = Path("keras_metadata.pb")
HUB_FILE = "tfhub_module.pb"
ASSETS_FOLDER, VARIABLES_FOLDER = Path("assets"), VARIABLES_PREFIX.parent

_DEBUG_FILE = Path("debug", "saved_model_debug_info.pb")
_TRITON_FOLDER, _TRITON_FILE = "model.savedmodel", "model.graphdef"  # within a numbered version
_GRAPH_SUFFIXES = (".pb", ".pbtxt", ".meta", ".graphdef")
# They have a graph's suffix, and are known to hold none.
_COMPANIONS = (FINGERPRINT_FILE, KERAS_FILE.name, HUB_FILE, "config.pbtxt", "projector_config.pbtxt")
_MAX_HINT_DEPTH = 3  # a Triton repository has a folder for the model, one for the version, and the SavedModel


def graph_file_in(folder: Path) -> Path | None:
    """A SavedModel's, in any letter case; the binary one if there are both."""
    try:
        files = {name.lower(): folder / name for name in sorted(os.listdir(folder)) if name.lower() in GRAPH_FILES}
    except OSError as error:
        raise InputError(f"cannot read {folder}: {error.strerror}") from error
    return next((files[name] for name in GRAPH_FILES if name in files and not files[name].is_dir()), None)


def is_named_like_a_graph(file: Path) -> bool:
    name = file.name.lower()
    return name.endswith(_GRAPH_SUFFIXES) and name not in _COMPANIONS and not name.endswith("label_map.pbtxt")


def graph_name_without_suffix(file: Path) -> str:
    return file.stem if file.suffix.lower() in _GRAPH_SUFFIXES else file.name


def find_graph_file(path: Path, notes: list[str]) -> Path:
    """The file with the graph of the model that `path` stands for."""
    if path.is_dir():
        return _served_graph(path) or _latest_version(path, notes) or _trained_graph(path, notes)
    if not (path.exists() and is_named_like_a_graph(path)) and (meta := checkpoint_graph(path)):
        notes.append(f"took {meta}, the graph of the checkpoint {path}")
        return meta
    if not path.exists():
        raise links.stray_link(path) if path.is_symlink() else missing(path)
    return path


def checkpoint_graph(path: Path) -> Path | None:
    """The .meta file, if `path` is a checkpoint's prefix or another of its files."""
    is_of_checkpoint = not os.path.lexists(path) or prefixes.find_prefix(path) != path
    return prefixes.meta_file_of(path) if is_of_checkpoint else None


def _served_graph(folder: Path) -> Path | None:
    if found := graph_file_in(folder):
        return found
    if (folder / _TRITON_FOLDER).is_dir():
        return graph_file_in(folder / _TRITON_FOLDER)
    return folder / _TRITON_FILE if (folder / _TRITON_FILE).is_file() else None


def _latest_version(folder: Path, notes: list[str]) -> Path | None:
    versions = [entry for entry in folder.iterdir() if entry.name.isdecimal() and entry.is_dir()]
    for version in sorted(versions, key=lambda entry: int(entry.name), reverse=True):
        if found := _served_graph(version):
            notes.append(f"took version {version.name}, the highest in {folder}")
            return found
    return None


def _trained_graph(folder: Path, notes: list[str]) -> Path:
    if meta := prefixes.meta_file_of(folder):
        notes.append(f"took {meta}, the graph of the latest checkpoint in {folder}")
        return meta
    problem = "is no SavedModel: it holds no saved_model.pb or saved_model.pbtxt"
    if prefixes.has_index(prefix := prefixes.find_prefix(folder)) and prefix != folder / VARIABLES_PREFIX:
        problem = f"holds the checkpoint {prefix}, but no .meta file with its graph"
    elif prefix != folder and not prefixes.has_index(prefix):
        raise InputError(f"{prefix}, the latest checkpoint of {folder}, is gone{prefixes.suggest_prefixes(folder)}")
    raise InputError(f"{folder} {problem}{_suggest_model(folder)}")


def _suggest_model(folder: Path) -> str:
    for depth in range(_MAX_HINT_DEPTH + 1):
        for file in sorted(folder.glob("[!.]*/" * depth + "[!.]*")):
            if is_named_like_a_graph(file):
                return f"; did you mean {file.parent if file.name.lower() in GRAPH_FILES else file}?"
    return ""


def is_part_of_model(relative: Path) -> bool:
    """Whether this path in a SavedModel's folder is the format's, and so means nothing beside another graph."""
    if relative.parent == VARIABLES_FOLDER:
        return relative.name.startswith(f"{VARIABLES_PREFIX.name}.")
    return (
        relative.is_relative_to(ASSETS_FOLDER)
        or relative in (VARIABLES_FOLDER, KERAS_FILE, _DEBUG_FILE)
        or str(relative).lower() in (*GRAPH_FILES, FINGERPRINT_FILE, HUB_FILE)
    )


def list_beside(graph_file: Path) -> tuple[dict[Path, CarriedFile], dict[Path, str]]:
    """What else is in a SavedModel's folder, by relative path: what can be copied, and why the rest cannot."""
    folder, reach = graph_file.parent, links.Reach(graph_file)
    carried: dict[Path, CarriedFile] = {}
    left_out: dict[Path, str] = {}
    queue, followed = [folder], {real_path(folder)}
    for parent in queue:
        for path in sorted(parent.iterdir()):
            relative = path.relative_to(folder)
            if str(relative).lower() in (*GRAPH_FILES, FINGERPRINT_FILE) or path.name in links.TOOL_FOLDERS:
                continue
            if path.is_symlink() and not (path.exists() and reach.covers(path)):
                left_out[relative] = str(links.stray_link(path))
            elif not (path.is_file() or path.is_dir()):
                left_out[relative] = f"{path} is not a regular file"
            elif not os.access(path, os.R_OK):
                left_out[relative] = f"cannot read {path}: Permission denied"
            elif path.is_file():
                carried[relative] = CarriedFile.at(path)
            elif path.is_symlink() and real_path(path) in followed:
                left_out[relative] = f"{path} is a link to a folder that is copied already"
            elif not relative.parts[0].startswith(ASSETS_FOLDER.name) and graph_file_in(path):
                left_out[relative] = f"{path} is a model of its own"
            else:
                carried[relative] = CarriedFile.at(path)
                followed.add(real_path(path))
                queue.append(path)
    return carried, left_out


def check_complete(model: ModelFile, subfolder: Path) -> None:
    for relative, reason in model.left_out.items():
        if relative.is_relative_to(subfolder):
            raise InputError(reason)


def check_asset_name(name: str, label: str) -> None:
    if Path(name).is_absolute() or ".." in name.replace("\\", "/").split("/"):
        raise InputError(f"{label} names the asset {name!r}, which lies outside the model's folder")


def default_checkpoint(model: ModelFile) -> Path | None:
    """The prefix of a SavedModel's variables, or of the checkpoint beside a .meta file. It may not exist."""
    if model.path is not None and model.path.is_dir():
        check_complete(model, VARIABLES_FOLDER)
        return model.path / VARIABLES_PREFIX
    if model.path is None or not model.path.is_file():
        return None
    prefixes.check_links(prefix := prefixes.prefix_of(model.path), model.path)
    return prefix
