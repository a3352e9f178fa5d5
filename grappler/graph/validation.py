"""The table with which the core checks a graph's bytes as protobuf would, without building messages."""

from functools import cache
from typing import Any, NamedTuple

import numpy as np
from google.protobuf.descriptor import FieldDescriptor as Field

from grappler.schema.messages import POOL
from grappler_core import wire

_MAX_FIELD_NUMBER = 31
_PACKED_RULES = {
    **dict.fromkeys((Field.TYPE_FLOAT, Field.TYPE_FIXED32, Field.TYPE_SFIXED32), wire.PACKED_FIXED32),
    **dict.fromkeys((Field.TYPE_DOUBLE, Field.TYPE_FIXED64, Field.TYPE_SFIXED64), wire.PACKED_FIXED64),
}


class GraphSchema(NamedTuple):
    schema: wire.Schema
    library_row: int
    node_row: int


@cache
def graph_schema() -> GraphSchema:
    """Rules for FunctionDefLibrary, NodeDef and every message that they hold."""
    messages: list[Any] = [None]  # row 0 would read as "opaque"
    messages += [POOL.FindMessageTypeByName(f"tensorflow.{name}") for name in ("FunctionDefLibrary", "NodeDef")]
    rules = [[wire.OPAQUE] * (_MAX_FIELD_NUMBER + 1)]
    while len(rules) < len(messages):
        row = rules[0].copy()
        for field in messages[len(rules)].fields:
            if field.message_type is not None:
                if field.message_type not in messages:
                    messages.append(field.message_type)
                row[field.number] = messages.index(field.message_type)
            elif field.type == Field.TYPE_STRING:
                row[field.number] = wire.TEXT
            elif field.default_value == [] and field.type != Field.TYPE_BYTES:  # repeated numbers, in any protobuf
                row[field.number] = _PACKED_RULES.get(field.type, wire.PACKED_VARINTS)
        rules.append(row)
    return GraphSchema(wire.Schema(np.array(rules, np.int16)), library_row=1, node_row=2)
