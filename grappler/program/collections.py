"""The nodes that a MetaGraph's collections name."""

from collections.abc import Iterable, Iterator
from typing import Any

from google.protobuf.message import DecodeError

from grappler import protos
from grappler.errors import InputError
from grappler.formats.reading import asset_files
from grappler.graph.core import Graph
from grappler.graph.names import split_name
from grappler.schema.messages import Message
from grappler_core.wire import peek

VARIABLE_KEYS = ("variables", "local_variables", "model_variables", "trainable_variables")
TRAIN_KEYS = ("train_op", "saved_model_train_op")
MAIN_OP_KEY = "saved_model_main_op"
INIT_KEYS = (MAIN_OP_KEY, "legacy_init_op", "table_initializer")
ASSET_KEYS = ("saved_model_assets", "asset_filepaths")
# These list every node of a cond or a loop, for gradients that might be added later. See contexts.py.
CONTEXT_KEYS = ("cond_context", "while_context")
LOADING_KEYS = (*VARIABLE_KEYS, *INIT_KEYS, *ASSET_KEYS, *CONTEXT_KEYS)

_MAX_DEPTH = 32
_MAX_FIELDS = 1 << 30
_BYTES = 2


def keep_only(meta_graph: Message, keys: Iterable[str]) -> None:
    for key in meta_graph.collection_def.keys() - keys:
        del meta_graph.collection_def[key]


def node_list(meta_graph: Message, key: str) -> list[str]:
    return list(meta_graph.collection_def[key].node_list.value) if key in meta_graph.collection_def else []


def serialized_entries(meta_graph: Message, key: str) -> list[bytes]:
    if key not in meta_graph.collection_def:
        return []
    collection = meta_graph.collection_def[key]
    return [*collection.bytes_list.value, *(entry.value for entry in collection.any_list.value)]


def parsed_entries(meta_graph: Message, key: str, message_class: Any, lenient: bool = False) -> list[Message]:
    """An entry that does not parse is an error, or if `lenient` is passed over."""
    entries = []
    for entry in serialized_entries(meta_graph, key):
        try:
            entries.append(message_class.FromString(entry))
        except DecodeError as error:
            if not lenient:
                raise InputError(
                    f"the collection {key!r} holds something that is no {message_class.DESCRIPTOR.name}"
                ) from error
    return entries


def names_in(entry: bytes | memoryview, graph: Graph, depth: int = 0) -> Iterator[str]:
    """The strings in a message of any type that name a node of `graph`, or one of its tensors.

    Libraries store messages of their own in collections, and import fails if a name in one dangles.
    """
    if len(entry) < 4096 and graph.find(split_name(text := str(entry, "utf-8", "replace"))[0]) is not None:
        yield text
    elif depth < _MAX_DEPTH:
        for _, wire_type, body in peek(memoryview(entry), _MAX_FIELDS):
            if wire_type == _BYTES:
                yield from names_in(body, graph, depth + 1)


def collected_names(meta_graph: Message, graph: Graph) -> list[str]:
    names = []
    for key in meta_graph.collection_def.keys() - CONTEXT_KEYS:
        names += node_list(meta_graph, key)
        names += [name for entry in serialized_entries(meta_graph, key) for name in names_in(entry, graph)]
    return names


def savers(meta_graph: Message) -> list[Message]:
    own = [meta_graph.saver_def] if meta_graph.HasField("saver_def") else []
    return own + parsed_entries(meta_graph, "savers", protos.SaverDef, lenient=True)


def asset_tensors(meta_graph: Message) -> list[str]:
    """Constants that a loader feeds the paths of assets."""
    return [asset.tensor_info.name for asset in asset_files(meta_graph)] + node_list(meta_graph, "asset_filepaths")
