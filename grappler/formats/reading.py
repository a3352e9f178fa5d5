"""A path, bytes or a message to a ModelFile. The graph's bytes stay where they are."""

import os
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

from google.protobuf.message import DecodeError

from grappler import protos
from grappler.aliases import as_given
from grappler.errors import InputError
from grappler.formats import archives, detection, folders, text
from grappler.formats.copies import Copy
from grappler.formats.input_file import STANDARD_INPUT, InputFile
from grappler.formats.locating import locate_model, locate_packed_model
from grappler.formats.model import GRAPH_DEF_FIELD, META_GRAPHS_FIELD, Container, Format, MetaGraph, ModelFile
from grappler.formats.paths import STANDARD_STREAM, GivenPath, place_of
from grappler.formats.urls import Url
from grappler.graph.names import suggest
from grappler.schema.messages import Message, message_class, serialize
from grappler_core.errors import StructureError, WireError
from grappler_core.wire import split

MAX_FILE_BYTES = 16 << 30  # protobuf stops at 2 GiB, but pruning may bring a graph back under that


@contextmanager
def blaming(label: str) -> Iterator[None]:
    """Report what the parsers find wrong as a fault of this input."""
    try:
        yield
    except WireError as error:
        raise InputError(f"cannot read {label} as a TensorFlow model: {error}") from error
    except DecodeError as error:
        raise InputError(f"cannot read {label} as a TensorFlow model: it is corrupt") from error
    except StructureError as error:
        raise InputError(f"{label}: {error}") from error


def read_model(source: Any, spares_memory: bool = False) -> ModelFile:
    model = _read(source, spares_memory)
    model.spares_memory = spares_memory
    return model


def _read(source: Any, spares_memory: bool) -> ModelFile:
    if isinstance(source, str | os.PathLike | Url):
        return _read_path(source, spares_memory)
    if isinstance(source, bytes | bytearray | memoryview):
        # A caller's mutable buffer could change under us.
        data, notes = memoryview(bytes(source)), list[str]()
        if archives.packing_of(data):
            return _read_copy(*locate_packed_model(data, "the archive", notes), notes, spares_memory)
        return _read_bytes(data, "the model")
    name = getattr(getattr(source, "DESCRIPTOR", None), "name", None)
    if name not in [container.value for container in Container]:
        raise InputError(f"a model is a path, bytes, a GraphDef or a MetaGraphDef, not {type(source).__name__}")
    return _unpack(memoryview(serialize(source)), Format.of(Container(name), is_text=False), "the model")


def _read_path(given: GivenPath | Url, spares_memory: bool) -> ModelFile:
    notes: list[str] = []
    if given == STANDARD_STREAM:
        file = InputFile(STANDARD_INPUT)
    else:
        graph_file, copy = locate_model(place := place_of(given), notes)
        if copy is not None:
            return _read_copy(graph_file, copy, notes, spares_memory)
        file = InputFile(graph_file, may_be_pipe=graph_file == place, spares_memory=spares_memory)
    if archives.packing_of(file.data):
        return _read_copy(*locate_packed_model(file.data, str(file.path), notes), notes, spares_memory)
    return _read_file(file, notes)


def _read_copy(graph_file: Path, copy: Copy, notes: list[str], spares_memory: bool) -> ModelFile:
    file = InputFile(graph_file, spares_memory=spares_memory)
    file.permissions &= copy.permissions
    model = _read_file(file, notes)
    if model.path == (folder := graph_file.parent):
        model.left_out |= {
            path.relative_to(folder): why for path, why in copy.left_out.items() if folder in path.parents
        }
    model.left_out = {path: as_given(why) for path, why in model.left_out.items()}
    model.copies, model.notes = [copy], list(map(as_given, model.notes))
    return model


def _read_file(file: InputFile, notes: list[str]) -> ModelFile:
    if len(file.data) > MAX_FILE_BYTES:
        raise InputError(f"{file.path} is larger than {MAX_FILE_BYTES >> 30} GiB")
    model = _read_bytes(file.data, str(file.path))
    model.path, model.mapped, model.notes = file.path, [file], notes + model.notes
    for meta_graph in () if model.format.is_text else model.meta_graphs:
        for graph in meta_graph.chunks:
            with blaming(model.label):
                file.fence_off_weights(memoryview(graph))
    if model.is_saved_model and file.path.name.lower() in folders.GRAPH_FILES:
        model.path = file.path.parent
        file.permissions &= model.path.stat().st_mode
        model.carried, model.left_out = folders.list_beside(file.path)
        for meta_graph in model.meta_graphs:
            for asset in asset_files(meta_graph.header):
                folders.check_asset_name(asset.filename, model.label)
    return model


def asset_files(meta_graph: Message) -> list[Message]:
    """The AssetFileDefs, wherever this version of TensorFlow put them."""
    packed = (
        meta_graph.collection_def["saved_model_assets"].any_list.value
        if "saved_model_assets" in meta_graph.collection_def
        else []
    )
    with blaming("the list of assets"):
        return [*meta_graph.asset_file_def, *(protos.AssetFileDef.FromString(entry.value) for entry in packed)]


def _read_bytes(data: memoryview, label: str) -> ModelFile:
    detection.refuse_foreign(data, label)
    n_bytes = len(data)
    notes: list[str] = []
    if is_text := detection.is_text(data):
        source = text.to_text(data, label)
        container = detection.container_of_text(source, label)
        data = memoryview(serialize(text.parse(source, message_class(container.value), label, notes)))
    else:
        container = detection.container_of_binary(data, label)
    model = _unpack(data, Format.of(container, is_text), label)
    model.n_bytes, model.notes = n_bytes, notes
    return model


def _unpack(data: memoryview, format: Format, label: str) -> ModelFile:
    model = ModelFile(format, [], n_bytes=len(data))
    with blaming(label):
        if format.container is Container.GRAPH_DEF:
            model.meta_graphs = [MetaGraph(protos.MetaGraphDef(), [data])]
        elif format.container is Container.META_GRAPH:
            model.meta_graphs = [_unpack_meta_graph(data)]
        else:
            meta_graphs, rest = split(data, META_GRAPHS_FIELD)
            model.meta_graphs, model.header = (
                list(map(_unpack_meta_graph, meta_graphs)),
                protos.SavedModel.FromString(rest),
            )
    if not model.meta_graphs:
        raise InputError(f"{label} holds no graph: it is truncated, or no TensorFlow model")
    return model


def _unpack_meta_graph(data: memoryview) -> MetaGraph:
    graphs, rest = split(data, GRAPH_DEF_FIELD)  # several merge, as their bytes do when joined
    return MetaGraph(protos.MetaGraphDef.FromString(rest), list(graphs))


def select_meta_graphs(model: ModelFile, tags: list[str] | None) -> list[MetaGraph]:
    if tags is None:
        return model.meta_graphs
    if chosen := [meta_graph for meta_graph in model.meta_graphs if set(meta_graph.tags) == set(tags)]:
        return chosen[:1]
    wanted, present = ",".join(tags), [",".join(meta_graph.tags) for meta_graph in model.meta_graphs]
    hint = f"; it has {' and '.join(map(repr, present))}{suggest(wanted, present)}"
    raise InputError(f"{model.label} has no MetaGraph with the tags {wanted!r}{hint}")
