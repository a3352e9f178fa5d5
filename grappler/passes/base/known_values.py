"""Makes constants of the small tensors whose values the shape analysis knows."""

from collections.abc import Iterable

import numpy as np

from grappler.graph.facts import TRACKED_TYPES, Fact
from grappler.graph.kinds import Kind
from grappler.graph.traits import op_set
from grappler.passes.base.rules import RuleEdit
from grappler.schema import dtypes
from grappler_core import ordering
from grappler_core.flags import FED, IDENTITY, SWITCH

SHAPE_QUERIES = op_set("Shape ShapeN Size Rank")


def is_fully_known(fact: Fact) -> bool:
    return fact.elements is not None and all([isinstance(element, int) for element in fact.elements])


def materialize(edit: RuleEdit, nodes: Iterable[int]) -> list[int]:
    """Give consumers first, so that only the ends of chains are made. Returns the nodes that read the constants."""
    context, readers = edit.context, []
    facts, watched = context.facts(edit.graph), context.watched(edit.graph)
    for node in nodes:
        if not edit.is_pure(node) or not edit.is_rewritable(node):
            continue
        if edit.has(node, IDENTITY) and edit.has(edit.input(node, 0)[0], SWITCH | FED):
            continue  # the constant would need just such a node to wait for
        kinds = {
            port: _constant(edit, dtype, fact)
            for port, dtype in enumerate(edit.kind(node).output_types)
            if dtype in TRACKED_TYPES and is_fully_known(fact := facts.of((node, port)))
        }
        consumers = edit.consumers(node)
        if kinds and ordering.make_constant(edit, node, kinds):
            edit.sweep()
            readers += [consumer for consumer, _, _ in consumers]
            context.hits["materialize_known_value"] += 1
            if node == watched:
                context.note("becomes a constant: shapes tell its value")
    return readers


def _constant(edit: RuleEdit, dtype: int, fact: Fact) -> Kind:
    known: dict[tuple[int, Fact], Kind] = edit.context.memory.setdefault(__name__, {})
    if (dtype, fact) not in known:
        known[dtype, fact] = edit.catalog.constant(np.array(fact.elements, dtypes.to_numpy(dtype)).reshape(fact.shape))
    return known[dtype, fact]
