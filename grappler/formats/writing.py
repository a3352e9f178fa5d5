"""A ModelFile to a file or a folder. Weights go from the mapped input to the output a piece at a time."""

import os
import shutil
from pathlib import Path

from grappler.errors import InputError
from grappler.formats import atomic, folders, text
from grappler.formats.model import (
    GRAPH_DEF_FIELD,
    META_GRAPHS_FIELD,
    CarriedFile,
    Chunk,
    Container,
    Format,
    MetaGraph,
    ModelFile,
)
from grappler.schema.messages import message_class, serialize
from grappler_core.wire import header

MAX_MESSAGE_BYTES = 2**31 - 1
PIECE_BYTES = 8 << 20

_BY_SUFFIX = {
    "pb": Format.GRAPHDEF,
    "pbtxt": Format.GRAPHDEF_TEXT,
    "meta": Format.METAGRAPH,
}


def parse_format(name: str) -> Format:
    key = name.lower().replace("-", "").replace("_", "")
    formats = {format.replace("_", ""): format for format in Format} | _BY_SUFFIX
    if key not in formats:
        raise InputError(f"unknown format {name!r}; choose from {', '.join(Format)}")
    return formats[key]


def output_format(target: Path, name: str | None, source: Format | None = None) -> Format:
    """The named one, or the one that the target's suffix implies. A text SavedModel stays text."""
    if name is not None:
        return parse_format(name)
    suffix = target.suffix[1:].lower()
    if target.name.lower() in folders.GRAPH_FILES:
        raise InputError(
            f"{target} would be a GraphDef under a SavedModel's name; give its folder, or --format graphdef"
        )
    if suffix in _BY_SUFFIX:
        return _BY_SUFFIX[suffix]
    if suffix and not suffix.isdecimal() and not target.is_dir():
        raise InputError(f"the suffix of {target} names no format; use .pb, .pbtxt, .meta or none, or give --format")
    return Format.SAVED_MODEL_TEXT if source is Format.SAVED_MODEL_TEXT else Format.SAVED_MODEL


def check_target(target: Path, format: Format, force: bool) -> None:
    """Raise unless a model may be written there."""
    if not target.exists():
        return
    if (format.container is Container.SAVED_MODEL) != target.is_dir() or not (target.is_dir() or target.is_file()):
        wanted = "a folder" if format.container is Container.SAVED_MODEL else "a regular file"
        raise InputError(f"{target} exists and is not {wanted}, so it is never replaced")
    if target.is_dir():
        if not any(target.iterdir()):
            return
        if folders.graph_file_in(target) is None:
            raise InputError(f"{target} is a folder that holds no SavedModel, so it is never replaced")
    if not force:
        raise InputError(f"{target} exists; give --force to replace it")


def check_size(n_bytes: int) -> None:
    if n_bytes > MAX_MESSAGE_BYTES:
        raise InputError(
            f"the output would be {n_bytes:,} bytes, over protobuf's limit of 2 GiB: nothing could load it"
        )


def write_model(model: ModelFile, target: Path) -> int:
    """Returns the size of the graph's file."""
    chunks = _serialized(model)
    with atomic.replacing(target) as temporary:
        if model.is_saved_model:
            temporary.mkdir()
            _write_companions(model, temporary)
            # Last, and under its name only when whole: until then the folder is no model.
            _write_chunks(model, chunks, temporary / "graph.partial")
            (temporary / "graph.partial").rename(temporary / folders.GRAPH_FILES[model.format.is_text])
        else:
            _write_chunks(model, chunks, temporary)
    return sum(map(len, chunks))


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


def _write_chunks(model: ModelFile, chunks: list[Chunk], path: Path) -> None:
    with path.open("wb") as file:
        released_at = 0
        for chunk in chunks:
            for start in range(0, len(chunk), PIECE_BYTES):
                file.write(memoryview(chunk)[start : start + PIECE_BYTES])
                if file.tell() - released_at >= PIECE_BYTES:
                    released_at = file.tell()
                    for source in model.mapped:
                        source.release()
        file.flush()
        os.fsync(file.fileno())
    for source in model.mapped:
        source.check()


def _write_companions(model: ModelFile, folder: Path) -> None:
    for relative, carried in model.carried.items():
        if carried.stamp is None:
            (folder / relative).mkdir(parents=True, exist_ok=True)
            continue
        (folder / relative).parent.mkdir(parents=True, exist_ok=True)
        if carried.path.exists():
            shutil.copy2(carried.path, folder / relative)
            (folder / relative).chmod(0o644)
        if not carried.path.exists() or CarriedFile.at(carried.path) != carried:
            raise InputError(f"{carried.path} changed after the model was loaded; load it again")
    if model.new_checkpoint:
        from grappler.formats.checkpoint import write_checkpoint

        (folder / folders.VARIABLES_PREFIX).parent.mkdir(exist_ok=True)
        write_checkpoint(folder / folders.VARIABLES_PREFIX, model.new_checkpoint)
