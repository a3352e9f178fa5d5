"""Asks once for a size that is unknown, and yet known to be the same in many tensors, as a batch's is in each layer."""

from collections import defaultdict
from typing import NamedTuple

from grappler.graph.core import Edit, Tensor
from grappler.rewrite.context import Context
from grappler_core import ordering, queries

MAX_SWEEPS = 8  # over the graph, in one round
_GROUPS_PER_SWEEP = 64
_QUERIES: dict[str, frozenset[str] | None] = {"Shape": None, "StridedSlice": frozenset({"Shape"})}


class _Query(NamedTuple):
    """`Shape(subject)`, or a slice of that."""

    node: int
    shape: int
    subject: Tensor


def share_equal_sizes(edit: Edit, context: Context) -> None:
    """An earlier query answers a later one only if the later one needs its subject anyway.

    Otherwise a run could need an input that it is not given, or a branch that it does not take.
    """
    groups = _equal_queries(edit)
    for _ in range(MAX_SWEEPS):
        if not groups:
            return
        chosen, groups = groups[:_GROUPS_PER_SWEEP], groups[_GROUPS_PER_SWEEP:]
        needs = queries.needing_each(edit.graph, [group[0].subject[0] for group in chosen])
        for bit, (first, *others) in enumerate(chosen):
            answered = [query for query in others if needs.item(query.subject[0]) >> bit & 1]
            if answered and _may_answer(edit, first):
                for query in answered:
                    _answer(edit, context, query.node, first.node)
                others = sorted(set(others).difference(answered))
            if len(others) > 1:
                groups.append(others)


def _equal_queries(edit: Edit) -> list[list[_Query]]:
    graph, by_fact = edit.graph, defaultdict(list)
    for node in queries.matching(graph, _QUERIES):
        if (fact := edit.fact((node, 0))).elements and None not in fact.elements:
            by_fact[fact, edit.dtype((node, 0))].append(node)
    groups = [list(filter(None, [_query(edit, node) for node in nodes])) for nodes in by_fact.values() if nodes[1:]]
    return [group for group in groups if len(group) > 1]


def _query(edit: Edit, node: int) -> _Query | None:
    if not edit.is_rewritable(node) or edit.op(node) not in _QUERIES:
        return None
    shape = node if edit.op(node) == "Shape" else edit.producer(edit.input(node, 0), {"Shape"})
    if shape is None or (subject := edit.input(shape, 0))[0] >= edit.graph.n_nodes:
        return None
    return _Query(node, shape, subject)


def _may_answer(edit: Edit, query: _Query) -> bool:
    """Whether it needs nothing but its subject."""
    bounds = [producer for producer, _ in edit.inputs(query.node)[1:]]
    return (
        all(map(edit.is_constant, bounds))
        and not any(map(edit.controls, [query.node, query.shape, *bounds]))
        and not ordering.may_change_later(edit, query.subject)
    )


def _answer(edit: Edit, context: Context, node: int, first: int) -> None:
    ordering.forward(edit, node, (first, 0))
    context.trace.hits["share_equal_sizes"] += 1
    context.trace.changed(edit, node, "is answered by an earlier node, which asks for the same sizes", first)
