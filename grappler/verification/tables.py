"""A running model's lookup tables: their contents are compared, and their keys make inputs that hit."""

from collections.abc import Iterable, Mapping
from typing import Any, NamedTuple, TypeAlias

import numpy as np

from grappler.functions.calls import is_call
from grappler.program.resources import ANONYMOUS_TABLES
from grappler.schema import dtypes
from grappler.schema.dtypes import Array
from grappler.schema.messages import Message
from grappler.verification.loaders.base import Values
from grappler.verification.runtime import as_array, import_tensorflow
from grappler.verification.subject import Subject

Keys: TypeAlias = list[Array]  # of each table that has any
Entries: TypeAlias = tuple[Array, Array]  # a table's keys and values


class TableTypes(NamedTuple):
    key: int
    value: int


def types_of_table(nodes: Iterable[Message]) -> TableTypes | None:
    """Of the table that these nodes make, if they make just one."""
    made = [node.attr for node in nodes if "HashTable" in node.op]
    return TableTypes(made[0]["key_dtype"].type, made[0]["value_dtype"].type) if len(made) == 1 else None


def find_tables(subject: Subject, names: Iterable[str]) -> dict[str, TableTypes]:
    """Those among these nodes that give a table which lasts from run to run. In a resaved model a call makes it."""
    graph, tables = subject.graph, {}
    for name in names:
        node = subject.find(name)
        if node is None or graph.inputs(node) or graph.op(node) in ANONYMOUS_TABLES:
            continue
        if "HashTable" in (kind := graph.kind(node)).op:
            tables[name] = TableTypes(kind.attrs["key_dtype"], kind.attrs["value_dtype"])
        elif is_call(kind) and dtypes.RESOURCE in kind.output_types[:1]:
            lasting = (each for each in subject.nodes([name]) if each.op not in ANONYMOUS_TABLES)
            if types := types_of_table(lasting):
                tables[name] = types
    return tables


def export(handle: Any, types: TableTypes) -> tuple[Any, ...]:
    """The tensors of the keys and the values."""
    ops = import_tensorflow().raw_ops
    op = ops.LookupTableExportV2 if handle.dtype.name == "resource" else ops.LookupTableExport
    return tuple(op(table_handle=handle, Tkeys=types.key, Tvalues=types.value))


def refill(handle: Any, entries: Entries) -> Any:
    """The op that replaces the table's entries."""
    ops = import_tensorflow().raw_ops
    op = ops.LookupTableImportV2 if handle.dtype.name == "resource" else ops.LookupTableImport
    return op(table_handle=handle, keys=entries[0], values=entries[1])


def in_order(keys: Any, values: Any) -> Entries:
    """A table gives its entries in any order. One that gives its buckets, as a matrix, has a fixed one."""
    keys, values = as_array(keys), as_array(values)
    order = np.argsort(keys) if keys.ndim == 1 else slice(None)
    return keys[order], values[order]


def labelled(tables: Mapping[str, Entries]) -> Values:
    return {
        f"{part} of table {name}": array
        for name, entries in tables.items()
        for part, array in zip(("keys", "values"), entries, strict=True)
    }


def keys_of(tables: Mapping[str, Entries]) -> Keys:
    return [keys.ravel() for keys, _ in tables.values() if keys.size]


def keys_of_anonymous_tables(subject: Subject) -> Keys:
    """From the checkpoint, since a session makes such a table anew for each run."""
    if subject.checkpoint is None or not subject.graph.with_ops(ANONYMOUS_TABLES):
        return []
    stored = import_tensorflow().train.load_checkpoint(str(subject.checkpoint))
    names = sorted(name for name in stored.get_variable_to_shape_map() if name.endswith("-keys"))
    return [keys for name in names if (keys := as_array(stored.get_tensor(name)).ravel()).size]
