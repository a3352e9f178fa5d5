"""Asks once for a size that is unknown, and yet known to be the same in many tensors, as a batch's is in each layer."""

from functools import partial

from grappler.graph.core import Edit
from grappler.rewrite.context import Context
from grappler_core import ordering, queries
from grappler_core.sizes import find_repeated_queries

_QUERIES: dict[str, frozenset[str] | None] = {"Shape": None, "StridedSlice": frozenset({"Shape"})}


def share_equal_sizes(edit: Edit, context: Context) -> None:
    """An earlier query answers a later one only if the later one needs its subject anyway.

    Otherwise a run could need an input that it is not given, or a branch that it does not take.
    """
    nodes = queries.matching(edit.graph, _QUERIES)
    for node, first in find_repeated_queries(edit, nodes, "Shape", "StridedSlice", partial(_may_answer, edit)):
        ordering.forward(edit, node, (first, 0))
        context.trace.hits["share_equal_sizes"] += 1
        context.trace.changed(edit, node, "is answered by an earlier node, which asks for the same sizes", first)


def _may_answer(edit: Edit, query: int) -> bool:
    """Whether it needs nothing but its subject."""
    source, *bounds = [producer for producer, _ in edit.inputs(query)]
    shape = query if edit.op(query) == "Shape" else source
    return (
        all(map(edit.is_constant, bounds))
        and not any(map(edit.controls, [query, shape, *bounds]))
        and not ordering.may_change_later(edit, edit.input(shape, 0))
    )
