"""A lookup in a constant table of integer keys as gathers from constants. The table is then state no more."""

from contextlib import suppress
from dataclasses import dataclass

import numpy as np

from grappler import protos
from grappler.graph.core import Graph
from grappler.ops.traits import op_set
from grappler.program.resources import TABLE, Resource, Resources, origin, resource_name
from grappler.rewrite.context import Context
from grappler.rewrite.expressions import Expression
from grappler.rewrite.language import op
from grappler.rewrite.replacements import Unavailable
from grappler.rewrite.views import Node, Tensor
from grappler.schema import dtypes
from grappler.schema.dtypes import Array
from grappler.targets.lowerings.writer import Writer

# A table gets a slot for each number between its keys, if that takes at most this many slots a key, or is small anyway.
MAX_SLOTS_PER_KEY = 4
FEW_SLOTS = 1024

_QUERIES = op_set("LookupTableFindV2 LookupTableSizeV2")
_FILLERS = op_set("LookupTableImportV2 InitializeTableV2")


@dataclass(frozen=True)
class Tables:
    name: str = "lower_tables"

    def run(self, graph: Graph, context: Context) -> Graph:
        if context.scope is not context.module.top or not graph.with_ops(_QUERIES):
            return graph
        writer = Writer(graph, context)
        initializers = Resources(context.module, graph, protos.MetaGraphDef()).initializers
        for node in writer.nodes(_QUERIES):
            table, _ = origin(graph, node.inputs[0]._id)
            fillers = initializers.get(Resource(TABLE, resource_name(graph, table)), [])
            answer = _answer(writer, node, fillers) if graph.op(table) == "HashTableV2" else "its table can change"
            if isinstance(answer, str):
                context.trace.stays(writer.edit, node.index, answer, despite="gather_from_table")
                continue
            with suppress(Unavailable):
                writer.replace(node, answer)
                writer.count("gather_from_table", node)
        return writer.edit.commit()


def _answer(writer: Writer, query: Node, fillers: list[int]) -> Expression | np.int64 | str:
    """Or the reason that there is none."""
    edit = writer.edit
    if len(fillers) != 1 or edit.op(fillers[0]) not in _FILLERS or not edit.is_rewritable(fillers[0]):
        return "its table is not filled from tensors, in one place"
    if edit.dtype(edit.input(fillers[0], 1)) not in (dtypes.INT32, dtypes.INT64):
        return "its table's keys are no integers"
    keys, values = map(edit.constant, edit.inputs(fillers[0])[1:])
    if keys is None or values is None or keys.ndim != 1 or keys.shape != values.shape or not keys.size:
        return "its table is not filled with constants"
    if len(np.unique(keys)) < len(keys):
        return "its table has a key twice"
    if query.op == "LookupTableSizeV2":
        return np.int64(len(keys))
    wanted, default = query.inputs[1], query.inputs[2].value
    if default is None or default.ndim or default.dtype != values.dtype or wanted.dtype != keys.dtype:
        return "its default is no constant scalar, or its types are not the table's"
    order, limits = np.argsort(keys), np.iinfo(keys.dtype)
    low, high = int(keys.min()) - 1, int(keys.max()) + 1
    is_dense = limits.min <= low and high <= limits.max and high - low <= max(FEW_SLOTS, MAX_SLOTS_PER_KEY * len(keys))
    return (_index if is_dense else _bisect)(wanted, keys[order], values[order], default)


def _index(wanted: Tensor, keys: Array, values: Array, default: Array) -> Expression:
    """The first slot and the last hold the default, for all numbers beyond the keys."""
    low, high = int(keys[0]) - 1, int(keys[-1]) + 1
    slots = np.full(high - low + 1, default, values.dtype)
    slots[keys - low] = values
    return op.GatherV2(slots, op.Minimum(op.Maximum(wanted, low), high) - low, 0)


def _bisect(wanted: Tensor, keys: Array, values: Array, default: Array) -> Expression:
    """Finds the last key that is not above the wanted number, one bit of its position at a time."""
    n_bits = max(1, (len(keys) - 1).bit_length())
    padding = (0, 2**n_bits - len(keys))
    # One expression for each, so that there is one constant.
    padded = op.Identity(np.pad(keys, padding, "edge"))
    results = np.append(np.pad(values, padding, "edge"), default.reshape(1))
    position: Expression = op.Identity(np.int32(0))
    for bit in reversed(range(n_bits)):
        further = position + 2**bit
        position = op.SelectV2(op.LessEqual(op.GatherV2(padded, further, 0), wanted), further, position)
    return op.GatherV2(results, op.SelectV2(op.Equal(op.GatherV2(padded, position, 0), wanted), position, 2**n_bits), 0)
