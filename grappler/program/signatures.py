"""The tensors behind a MetaGraph's signatures."""

from collections.abc import Iterable, Iterator

from grappler.errors import InputError
from grappler.graph.names import suggest
from grappler.schema.messages import Message

DEFAULT_KEY = "serving_default"
INIT_KEY, TRAIN_KEY = "__saved_model_init_op", "__saved_model_train_op"

_SPARSE_FIELDS = {
    "indices": "indices_tensor_name",
    "values": "values_tensor_name",
    "dense_shape": "dense_shape_tensor_name",
}


def serving_keys(meta_graph: Message) -> list[str]:
    """Those of the signatures that users call, the default one first."""
    keys = (key for key in meta_graph.signature_def if key not in (INIT_KEY, TRAIN_KEY))
    return sorted(keys, key=lambda key: (key != DEFAULT_KEY, key))


def _slots(key: str, info: Message) -> Iterator[tuple[str, Message, str]]:
    """(label, message, field) for each tensor name in a TensorInfo: a sparse or composite one has several."""
    if info.HasField("coo_sparse"):
        yield from ((f"{key}/{part}", info.coo_sparse, field) for part, field in _SPARSE_FIELDS.items())
    elif info.HasField("composite_tensor"):
        for index, component in enumerate(info.composite_tensor.components):
            yield from _slots(f"{key}/{index}", component)
    elif info.name:
        yield key, info, "name"


def tensors_of(infos: Message) -> dict[str, str]:
    """A signature's inputs or outputs, as tensor names by key."""
    return {label: getattr(holder, field) for key in sorted(infos) for label, holder, field in _slots(key, infos[key])}


def set_tensors(infos: Message, names: dict[str, str]) -> None:
    """The reverse of `tensors_of`."""
    for key in sorted(infos):
        for label, holder, field in _slots(key, infos[key]):
            setattr(holder, field, names[label])


def tensors_by_key(meta_graph: Message, side: str) -> dict[str, str]:
    """The "inputs" or "outputs" of all signatures. After the first, keys start with their signature's."""
    return {
        f"{signature}/{key}" if position else key: tensor
        for position, signature in enumerate(serving_keys(meta_graph))
        for key, tensor in tensors_of(getattr(meta_graph.signature_def[signature], side)).items()
    }


def keep_signatures(meta_graph: Message, keys: Iterable[str]) -> None:
    """And the init op's, which loaders need."""
    present = serving_keys(meta_graph)
    for key in keys:
        if key not in present:
            hint = suggest(key, present) or (
                f"; choose from {', '.join(map(repr, present))}" if present else "; there are none"
            )
            raise InputError(f"unknown signature {key!r}{hint}")
    for key in set(meta_graph.signature_def) - {*keys, INIT_KEY}:
        del meta_graph.signature_def[key]
