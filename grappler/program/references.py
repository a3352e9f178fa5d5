"""Finds all that a MetaGraph says of its nodes, tensors and functions, as the table of fields directs."""

from collections.abc import Iterator
from functools import cache
from typing import Any, NamedTuple, TypeAlias

from google.protobuf.message import DecodeError

from grappler.graph.core import Graph
from grappler.program import collections
from grappler.schema.fields import Use, uses_of
from grappler.schema.messages import Message, message_class

Path: TypeAlias = tuple[str | int, ...]

# The collections whose entries TensorFlow's loaders parse, and as what.
COLLECTED_MESSAGES = {
    **dict.fromkeys(collections.VARIABLE_KEYS, "VariableDef"),
    **dict.fromkeys(("global_step", "metric_variables", "moving_average_variables"), "VariableDef"),
    "queue_runners": "QueueRunnerDef",
    "savers": "SaverDef",
    "saved_model_assets": "AssetFileDef",
    "cond_context": "CondContextDef",
    "while_context": "WhileContextDef",
}
# A node that a collection lists is kept, and in these it has a further use.
_LISTED_NODES = {**dict.fromkeys(collections.TRAIN_KEYS, Use.FETCH), "asset_filepaths": Use.FEED}
# These need no search: they name nothing, or are written anew from what is left.
_PASSED_OVER = frozenset({Use.DATA, Use.COLLECTION, Use.WIRING, Use.OPS, Use.INDEX})


class Reference(NamedTuple):
    name: str
    use: Use
    path: Path  # the fields, keys and positions that lead to it
    function: str = ""  # that of a captured tensor
    is_guess: bool = False  # it is text in a message of unknown type, which no loader reads


def find_references(meta_graph: Message, graph: Graph) -> list[Reference]:
    """`graph` tells names from other text in the messages that libraries store in collections."""
    references = list(references_in(meta_graph))
    for key in sorted(meta_graph.collection_def):
        path = ("collection_def", key)
        uses = [Use.KEEP, _LISTED_NODES[key]] if key in _LISTED_NODES else [Use.KEEP]
        references += [Reference(name, use, path) for name in collections.node_list(meta_graph, key) for use in uses]
        for position, entry in enumerate(collections.serialized_entries(meta_graph, key)):
            references += _references_in_entry(key, entry, (*path, position), graph)
    return references


def _references_in_entry(key: str, entry: bytes, path: Path, graph: Graph) -> list[Reference]:
    if key in COLLECTED_MESSAGES:
        try:
            return list(references_in(message_class(COLLECTED_MESSAGES[key]).FromString(entry), path))
        except DecodeError:
            pass  # some other message, under a key that TensorFlow uses too
    return [Reference(name, Use.KEEP, path, is_guess=True) for name in collections.names_in(entry, graph)]


def references_in(message: Message, path: Path = (), inherited: Use = Use.PARTS) -> Iterator[Reference]:
    """Those in the message's own fields and in the messages below it, but not in collections."""
    present = {field for field, _ in message.ListFields()}
    for field, use, takes_keys in _naming_fields(message.DESCRIPTOR):
        if field not in present:
            continue
        use = inherited if use is Use.PARTS else use
        for place, value in _values(message, field, takes_keys):
            if not isinstance(value, str):
                yield from references_in(value, path + place, use)
            elif value:
                yield Reference(value, use, path + place, message.concrete_function if use is Use.CAPTURE else "")


@cache
def _naming_fields(descriptor: Any) -> list[tuple[Any, Use, bool]]:
    """(field, use, whether that is the use of a map's keys)."""
    return [
        (descriptor.fields_by_name[name.removesuffix(".key")], use, name.endswith(".key"))
        for name, use in uses_of(descriptor.full_name).items()
        if use not in _PASSED_OVER
    ]


def _values(message: Message, field: Any, takes_keys: bool) -> list[tuple[Path, Any]]:
    name = field.name
    value = getattr(message, name)
    if field.has_presence or isinstance(value, str):
        return [((name,), value)]
    if field.message_type is not None and field.message_type.GetOptions().map_entry:
        return [((name, key), key if takes_keys else value[key]) for key in sorted(value)]
    return [((name, position), item) for position, item in enumerate(value)]
