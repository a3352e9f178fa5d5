"""A ModelFile to a file or a folder. Weights go from the input to the output a piece at a time."""

import operator
import os
import shutil
import stat
import sys
from collections.abc import Collection
from contextlib import nullcontext, suppress
from functools import reduce
from pathlib import Path
from typing import BinaryIO

from grappler.errors import InputError
from grappler.formats import atomic, folders, text
from grappler.formats.keeping import keep_others
from grappler.formats.model import (
    GRAPH_DEF_FIELD,
    META_GRAPHS_FIELD,
    CarriedFile,
    Chunk,
    Container,
    MetaGraph,
    ModelFile,
)
from grappler.formats.paths import real_path
from grappler.formats.prefixes import VARIABLES_PREFIX
from grappler.formats.targets import Target
from grappler.schema.messages import message_class, serialize
from grappler_core.wire import header

MAX_MESSAGE_BYTES = 2**31 - 1
PIECE_BYTES = 8 << 20


def check_size(n_bytes: int) -> None:
    if n_bytes > MAX_MESSAGE_BYTES:
        raise InputError(
            f"the output would be {n_bytes:,} bytes, over protobuf's limit of 2 GiB: nothing could load it"
        )


def write_model(model: ModelFile, target: Path, disposable: Collection[Path] = ()) -> list[Path]:
    """Of a folder at `target`, all stays but the old model and the relative paths `disposable`.

    Returns the relative paths of the files that stayed and are not the new model's too.
    """
    chunks, kept = _serialized(model), list[Path]()
    permissions = _permissions_of(model)
    with atomic.replacing(target) as temporary:
        if not model.is_saved_model:
            _write_file(model, chunks, temporary, permissions)
            return kept
        temporary.mkdir()
        _restrict(temporary, permissions)
        _write_companions(model, temporary, target)
        # Last, and under its name only when whole: until then the folder is no model.
        _write_file(model, chunks, temporary / "graph.partial", permissions)
        (temporary / "graph.partial").rename(temporary / folders.GRAPH_FILES[model.format.is_text])
        if target.is_dir():
            kept = keep_others(target, temporary, disposable, model.notes)
    return kept


def stream_model(model: ModelFile, target: Target) -> None:
    """To a pipe or a device, where nothing can be taken back."""
    chunks = _serialized(model)
    try:
        with target.path.open("wb") if isinstance(target.path, Path) else nullcontext(sys.stdout.buffer) as stream:
            _write_chunks(model, chunks, stream)
    except OSError as error:
        raise InputError(f"cannot write to {target.label}: {error.strerror}") from error


def _nested(field: int, chunks: list[Chunk]) -> list[Chunk]:
    return [header(field, sum(map(len, chunks))), *chunks]


def _meta_graph_chunks(meta_graph: MetaGraph) -> list[Chunk]:
    rest = message_class("MetaGraphDef")()
    rest.CopyFrom(meta_graph.header)
    first = serialize(type(rest)(meta_info_def=rest.meta_info_def)) if rest.HasField("meta_info_def") else b""
    rest.ClearField("meta_info_def")
    return [first, *_nested(GRAPH_DEF_FIELD, meta_graph.chunks), serialize(rest)]


def _serialized(model: ModelFile) -> list[Chunk]:
    container = model.format.container
    if container is Container.SAVED_MODEL:
        chunks: list[Chunk] = [serialize(model.header)]
        for meta_graph in model.meta_graphs:
            chunks += _nested(META_GRAPHS_FIELD, _meta_graph_chunks(meta_graph))
    else:
        (meta_graph,) = model.meta_graphs
        chunks = _meta_graph_chunks(meta_graph) if container is Container.META_GRAPH else meta_graph.chunks
    check_size(sum(map(len, chunks)))
    if not model.format.is_text:
        return chunks
    message = message_class(container.value).FromString(b"".join(chunks))
    n_bytes = message.ByteSize()
    message.DiscardUnknownFields()
    if message.ByteSize() < n_bytes:
        model.notes.append("the model has fields that we do not know, and text cannot hold them: they are dropped")
    return [text.render(message)]


def _permissions_of(model: ModelFile) -> int:
    """An output is no more open than any file that went into it."""
    return reduce(operator.and_, [source.permissions for source in model.mapped], 0o666)


def _restrict(path: Path, permissions: int) -> None:
    """Take from group and others what `permissions` denies them. Who may read a folder may enter it."""
    allowed = permissions | (permissions & 0o444) >> 2
    with suppress(OSError):  # some file systems have no modes
        path.chmod(stat.S_IMODE(path.stat().st_mode) & (allowed | ~0o077))


def _write_file(model: ModelFile, chunks: list[Chunk], path: Path, permissions: int) -> None:
    with path.open("wb") as file:
        _write_chunks(model, chunks, file)
        os.fsync(file.fileno())
    _restrict(path, permissions)


def _write_chunks(model: ModelFile, chunks: list[Chunk], file: BinaryIO) -> None:
    n_unreleased = 0
    try:
        for chunk in chunks:
            for start in range(0, len(chunk), PIECE_BYTES):
                model.check_unchanged()
                n_unreleased += file.write(memoryview(chunk)[start : start + PIECE_BYTES])
                if n_unreleased >= PIECE_BYTES:
                    n_unreleased = 0
                    model.release()
        file.flush()
    finally:
        model.check_unchanged()  # it is the cause if the system found a "bad address"


def _write_companions(model: ModelFile, folder: Path, target: Path) -> None:
    old_output = real_path(target)
    for relative, carried in model.carried.items():
        source, place = carried.path, folder / relative
        if source.exists():
            place.parent.mkdir(parents=True, exist_ok=True)
            if carried.stamp is not None:
                _copy(source, place)
            elif real_path(source) != old_output:  # an empty folder in the input may have been made for the output
                place.mkdir(exist_ok=True)
                _restrict(place, source.stat().st_mode)
        if carried.stamp is not None and not (source.exists() and CarriedFile.at(source) == carried):
            raise InputError(f"{source} changed after the model was loaded; load it again")
    if model.new_checkpoint:
        from grappler.formats.checkpoint import write_checkpoint

        (folder / VARIABLES_PREFIX).parent.mkdir(exist_ok=True)

        def between_pieces() -> None:
            model.check_unchanged()
            model.release()

        write_checkpoint(folder / VARIABLES_PREFIX, model.new_checkpoint, between_pieces)
        for file in (folder / VARIABLES_PREFIX).parent.iterdir():
            _restrict(file, _permissions_of(model))


def _copy(source: Path, place: Path) -> None:
    status = source.stat()
    shutil.copyfile(source, place)
    with place.open("rb+") as file:  # it may be about to replace the only other copy
        os.fsync(file.fileno())
    os.utime(place, ns=(status.st_atime_ns, status.st_mtime_ns))
    _restrict(place, status.st_mode)
