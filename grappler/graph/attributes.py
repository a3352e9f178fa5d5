"""Python values to AttrValue messages. The core decodes the other way."""

from functools import lru_cache
from typing import Any

from grappler import protos
from grappler.ops.facts import Shape
from grappler.schema.messages import Message, serialize
from grappler_core.attrs import FunctionRef

_PLAIN_FIELDS = {"string": "s", "int": "i", "float": "f", "bool": "b", "type": "type"}


def shape_proto(shape: Shape) -> Message:
    if shape is None:
        return protos.TensorShapeProto(unknown_rank=True)
    return protos.TensorShapeProto(dim=[{"size": size if isinstance(size, int) else -1} for size in shape])


def shape_of_proto(proto: Message) -> Shape:
    return None if proto.unknown_rank else tuple(dim.size if dim.size >= 0 else None for dim in proto.dim)


def function_proto(function: FunctionRef) -> Message:
    proto = protos.NameAttrList.FromString(function.attrs)
    proto.name = function.name
    return proto


def attr_value(attr_type: str, value: Any) -> Message:
    """`value`, in the form of `Kind.attrs`, as an attribute of this OpDef type, such as "list(int)"."""
    item_type = attr_type.removeprefix("list(").removesuffix(")")
    items = [value] if item_type == attr_type else list(value)
    if item_type == "shape":
        items = [shape_proto(item) for item in items]
    elif item_type == "func":
        items = [function_proto(item) for item in items]
    field = _PLAIN_FIELDS.get(item_type, item_type)
    return protos.AttrValue(**{field: items[0]} if item_type == attr_type else {"list": {field: items}})


def encode_attr(name: str, attr_type: str, value: Any) -> bytes:
    """As an entry of NodeDef.attr."""
    encode = _encode_common_attr if attr_type in ("type", "int", "bool") else _encode_attr  # to a cache, -0.0 is 0.0
    return encode(name, attr_type, value)


def _encode_attr(name: str, attr_type: str, value: Any) -> bytes:
    return serialize(protos.NodeDef(attr={name: attr_value(attr_type, value)}))


_encode_common_attr = lru_cache(maxsize=1024)(_encode_attr)


def encode_colocation(names: list[str]) -> bytes:
    """The value of `_class` for `Edit.place`."""
    return serialize(attr_value("list(string)", [f"loc:@{name}".encode() for name in names])) if names else b""
