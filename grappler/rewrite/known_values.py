"""Makes constants of the small tensors whose values the shape analysis knows."""

from collections.abc import Iterable

import numpy as np

from grappler.graph.core import Edit
from grappler.graph.kinds import Kind
from grappler.ops.facts import TRACKED_TYPES, Fact
from grappler.ops.traits import op_set
from grappler.rewrite.context import Context
from grappler.schema import dtypes
from grappler_core.known import replace_known

SHAPE_QUERIES = op_set("Shape ShapeN Size Rank")


def materialize(edit: Edit, context: Context, nodes: Iterable[int]) -> list[int]:
    """Give consumers first, so that only the ends of chains are made. Returns the nodes that read the constants."""
    facts, constants = context.facts(edit.graph), context.round_cache(_Constants)
    replaced, readers = replace_known(edit, facts, nodes, TRACKED_TYPES, constants)
    if replaced:
        context.trace.hits["materialize_known_value"] += len(replaced)
    for node in context.trace.subjects(edit):
        if node in replaced:
            context.trace.changed(edit, node, "becomes a constant: shapes tell its value")
    return readers


class _Constants(dict[tuple[int, Fact], Kind]):
    def __init__(self, context: Context) -> None:
        self._catalog = context.module.catalog

    def __missing__(self, key: tuple[int, Fact]) -> Kind:
        dtype, fact = key
        self[key] = self._catalog.constant(np.array(fact.elements, dtypes.to_numpy(dtype)).reshape(fact.shape))
        return self[key]
