"""Where a batch of data enters the model proper, if that is not at a placeholder."""

import numpy as np

from grappler.graph.core import Graph, Tensor
from grappler.ops.groups import SPLIT_SLOTS
from grappler.ops.traits import CASES, IFS, op_set
from grappler.program.anatomy import BATCH_READERS, Anatomy
from grappler.program.columns import Mask
from grappler_core.flags import MERGE

_DIVIDERS = op_set("Split SplitV Unpack Slice StridedSlice")


def pipeline_ends(anatomy: Anatomy) -> Mask:
    """The readers of batches, and the conds that choose among readers."""
    nodes, values = anatomy.columns, anatomy.values
    readers = nodes.with_ops(BATCH_READERS)
    choices = (nodes.with_ops(IFS | CASES) | nodes.having(MERGE)) & ~anatomy.is_nested
    if not choices.any() or not (reading := anatomy.running(BATCH_READERS)).any():
        return readers
    reading |= values.readers(values.after(readers & anatomy.is_nested, ~anatomy.is_nested) & anatomy.is_nested)
    # A cond that merely augments a batch has the same reader behind all of its inputs.
    reader_behind = values.heaviest(np.where(readers, np.arange(nodes.graph.n_nodes) + 1, 0))
    given, taken = reader_behind[nodes.producers], reader_behind[nodes.consumers]
    reading[nodes.consumers[(given > 0) & (given != taken) & (nodes.ports >= 0)]] = True
    return readers | choices & reading & ~values.after(anatomy.layers)


def tower_shares(anatomy: Anatomy, needed: Mask) -> dict[Tensor, Tensor]:
    """The parts of a batch that the needed nodes read while other towers read the rest, each with its whole."""
    nodes, values, graph = anatomy.columns, anatomy.values, anatomy.columns.graph
    dividers = nodes.with_ops(_DIVIDERS) & anatomy.forward
    if not (dividers & needed).any():
        return {}
    dividers &= ~values.after(anatomy.layers) & ~anatomy.is_nested
    edges = dividers[nodes.producers] & (nodes.ports >= 0) & values.before(anatomy.layers)[nodes.consumers]

    def parts_read(among: Mask) -> set[Tensor]:
        return set(zip(nodes.producers[among].tolist(), nodes.ports[among].tolist(), strict=True))

    ours, parts_of = parts_read(edges & needed[nodes.consumers]), dict[Tensor, set[Tensor]]()
    for part in sorted(parts_read(edges)):
        value_slot, _ = SPLIT_SLOTS.get(graph.op(part[0]), (0, 0))
        parts_of.setdefault(graph.inputs(part[0])[value_slot], set()).add(part)
    return {
        min(parts & ours): whole
        for whole, parts in parts_of.items()
        if len(parts & ours) == 1 < len(parts) and any(_divides_rows(graph, node) for node, _ in parts)
    }


def _divides_rows(graph: Graph, node: int) -> bool:
    """A slice does if it may start past the first row."""
    op, attrs = graph.op(node), graph.kind(node).attrs
    if op == "Unpack":
        return bool(attrs["axis"] == 0)
    if op in SPLIT_SLOTS:
        return _first_number(graph, graph.inputs(node)[SPLIT_SLOTS[op][1]][0]) == 0
    if any(attrs.get(mask, 0) & 1 for mask in ("begin_mask", "ellipsis_mask", "new_axis_mask")):
        return False
    return _first_number(graph, graph.inputs(node)[1][0]) != 0


def _first_number(graph: Graph, node: int) -> int | None:
    if graph.op(node) == "Pack":
        node = graph.inputs(node)[0][0]
    value = graph.kind(node).value
    return int(value.flat[0]) if value is not None and value.size and value.dtype.kind == "i" else None
