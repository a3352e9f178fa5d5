"""Makes constants of the small tensors whose values the shape analysis knows."""

from collections.abc import Iterable

import numpy as np

from grappler.graph.catalog import Catalog
from grappler.graph.core import Edit
from grappler.graph.kinds import Kind
from grappler.ops.facts import TRACKED_TYPES, Fact
from grappler.ops.traits import op_set
from grappler.rewrite.context import Context
from grappler.schema import dtypes
from grappler_core import ordering
from grappler_core.flags import FED, IDENTITY, SWITCH

SHAPE_QUERIES = op_set("Shape ShapeN Size Rank")


def materialize(edit: Edit, context: Context, nodes: Iterable[int]) -> list[int]:
    """Give consumers first, so that only the ends of chains are made. Returns the nodes that read the constants."""
    facts, constants, readers = context.facts(edit.graph), context.cache(_Constants), []
    for node in nodes:
        if not edit.is_pure(node) or not edit.is_rewritable(node):
            continue
        if edit.has(node, IDENTITY) and edit.has(edit.input(node, 0)[0], SWITCH | FED):
            continue  # the constant would need just such a node to wait for
        kinds = {
            port: constants.of(edit.catalog, dtype, fact)
            for port, dtype in enumerate(edit.kind(node).output_types)
            if dtype in TRACKED_TYPES and (fact := facts.of((node, port))).is_fully_known
        }
        consumers = edit.consumers(node)
        if kinds and ordering.make_constant(edit, node, kinds):
            edit.sweep()
            readers += [consumer for consumer, _, _ in consumers]
            context.trace.hits["materialize_known_value"] += 1
            context.trace.changed(edit, node, "becomes a constant: shapes tell its value")
    return readers


class _Constants(dict[tuple[int, Fact], Kind]):
    def of(self, catalog: Catalog, dtype: int, fact: Fact) -> Kind:
        if (dtype, fact) not in self:
            self[dtype, fact] = catalog.constant(np.array(fact.elements, dtypes.to_numpy(dtype)).reshape(fact.shape))
        return self[dtype, fact]
