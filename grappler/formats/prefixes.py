"""A checkpoint is known by the prefix that its files share. Users name it by any of the files, or by their folder."""

import glob
import os
import re
from pathlib import Path

from grappler.formats import links, text

VARIABLES_PREFIX = Path("variables", "variables")  # within a SavedModel
STATE_FILE = "checkpoint"  # a saver's list of what it wrote in a training folder

_SUFFIX = re.compile(r"\.(index|meta|data-\d+-of-\d+)$")
_LATEST = re.compile(r"""^\s*model_checkpoint_path\s*:\s*(["'])(.*)\1""", re.MULTILINE)
_MAX_SUGGESTED = 5


class _NamelessPrefix(type(Path())):  # type: ignore[misc]
    """The prefix "folder/", whose files are folder/.index and so on. A plain Path would drop the slash."""

    def __str__(self) -> str:
        return super().__str__() + os.sep


def index_path(prefix: Path) -> Path:
    return Path(f"{prefix}.index")


def has_index(prefix: Path) -> bool:
    return os.path.lexists(f"{prefix}.index")


def prefix_of(file: Path) -> Path:
    """That of a checkpoint's file, or of the checkpoint that would go with a graph's."""
    name = _SUFFIX.sub("", file.name) if _SUFFIX.search(file.name) else file.stem
    return file.with_name(name) if name not in ("", ".") else _NamelessPrefix(file.parent)


def find_prefix(path: Path) -> Path:
    """The checkpoint that `path` stands for. It may not exist, and is `path` itself if that stands for none."""
    if has_index(path):
        return path
    if os.path.isdir(path):  # noqa: PTH112 (pathlib's raises for a name that is too long)
        return _prefix_in(Path(path)) or path
    if path.name == STATE_FILE:
        return _prefix_in(path.parent) or path
    return prefix_of(path) if _SUFFIX.search(path.name) else path


def meta_file_of(path: Path) -> Path | None:
    """The graph that was saved with the checkpoint that `path` stands for."""
    meta = Path(f"{find_prefix(path)}.meta")
    return meta if os.path.lexists(meta) else None


def checkpoint_files(prefix: Path) -> list[Path]:
    """The index and the shards, or nothing without an index."""
    if not has_index(prefix):
        return []
    index = index_path(prefix)
    shards = sorted(index.parent.glob(f"{glob.escape(index.name.removesuffix('.index'))}.data-*"))
    return [file for file in (index, *shards) if file.is_file()]


def check_links(prefix: Path, main_file: Path) -> None:
    """Raise unless the checkpoint's files belong with `main_file`."""
    reach = links.Reach(main_file)
    for file in checkpoint_files(prefix):
        if not reach.covers(file):
            raise links.stray_link(file)


def suggest_prefixes(path: Path) -> str:
    """For a message: the checkpoints in or beside `path`."""
    folder = Path(path) if os.path.isdir(path) else path.parent  # noqa: PTH112
    found = _prefixes_in(folder)[-_MAX_SUGGESTED:]
    return f"; did you mean {' or '.join(map(str, found))}?" if found else ""


def _prefixes_in(folder: Path) -> list[Path]:
    names = os.listdir(folder) if os.access(folder, os.R_OK) and folder.is_dir() else []
    in_order_of_steps = sorted(names, key=lambda name: (len(name), name))
    return [prefix_of(folder / name) for name in in_order_of_steps if name.endswith(".index")]


def _prefix_in(folder: Path) -> Path | None:
    if has_index(folder / VARIABLES_PREFIX):
        return folder / VARIABLES_PREFIX
    if (folder / STATE_FILE).is_file() and (latest := _latest_in(folder)):
        return latest
    found = _prefixes_in(folder)
    return found[0] if len(found) == 1 else None


def _latest_in(folder: Path) -> Path | None:
    """Always within the folder: savers record absolute paths, which hold only where the model was trained."""
    from google.protobuf.text_encoding import CUnescape

    if not (match := _LATEST.search(text.read_text(folder / STATE_FILE))):
        return None
    try:
        recorded = os.fsdecode(CUnescape(match[2]))
    except ValueError:  # a Windows path that was typed by hand
        recorded = match[2]
    parts = re.split(r"[/\\]", f"{recorded}.index")
    within = folder.joinpath(*parts)
    is_within = ".." not in parts and os.path.lexists(within) and links.Reach(folder / STATE_FILE).covers(within.parent)
    return prefix_of(within if is_within else folder / parts[-1])
