"""Answers questions about shapes from the shape analysis, or asks them more simply."""

import math
from collections import Counter

import numpy as np

from grappler.graph.core import Edit, Graph
from grappler.ops.facts import Symbol
from grappler.passes.shape.equal_sizes import share_equal_sizes
from grappler.passes.shape.unused_values import AFTER_ARITHMETIC, bypass_arithmetic_before
from grappler.rewrite.context import Context
from grappler.rewrite.known_values import SHAPE_QUERIES, materialize
from grappler.rewrite.language import RuleSet, any_of, op, shared, tensors
from grappler.rewrite.runner import RulePass
from grappler.schema import dtypes
from grappler_core import ordering, queries

RULES = RuleSet("shape")
_RULES = RulePass(RULES)
_READ_SHAPES = SHAPE_QUERIES | frozenset(AFTER_ARITHMETIC)
_RANK = frozenset({"Rank"})
_DIVIDES_SIZES: dict[str, frozenset[str] | None] = dict.fromkeys(("Div", "FloorDiv"), frozenset({"Size"}))

(x,) = tensors("x")
RULES.add("count_elements", op.Prod(shared(op.Shape(x)), any_of(0, -1), keep_dims=False), op.Size(x))


def run(graph: Graph, context: Context) -> Graph:
    if not graph.kinds_with_ops(_READ_SHAPES):
        return graph
    edit, nodes = context.edit(graph), graph.with_ops(SHAPE_QUERIES)
    materialize(edit, context, reversed(nodes))
    for node in context.trace.subjects(graph):
        if edit.op(node) in SHAPE_QUERIES and not edit.is_dropped(node):
            context.trace.stays(edit, node, "its input has an unknown shape, at least in part")
    _RULES.apply(edit, context)
    if graph.kinds_with_ops(_RANK):
        from grappler.passes.shape.unknown_ranks import UNKNOWN_RANKS

        UNKNOWN_RANKS.apply(edit, context)
    if len(nodes) > 1:
        share_equal_sizes(edit, context)
    for node in queries.matching(graph, _DIVIDES_SIZES):
        if edit.is_rewritable(node) and (ratio := _ratio_of_sizes(edit, node)) is not None:
            constant = edit.catalog.constant(np.array(ratio, dtypes.to_numpy(edit.dtype((node, 0)))))
            ordering.replace(edit, node, constant, [])
            context.trace.hits["cancel_unknown_sizes"] += 1
            context.trace.changed(edit, node, "becomes a constant: the unknown sizes cancel")
    for node in queries.matching(graph, AFTER_ARITHMETIC):
        bypass_arithmetic_before(edit, context, node)
    return edit.commit()


def _ratio_of_sizes(edit: Edit, node: int) -> int | None:
    """Size(x) / Size(y), if the unknown dimensions cancel. With one of 0 the division would have failed."""
    sizes = [edit.producer(tensor, {"Size"}) for tensor in edit.inputs(node)]
    shapes = [shape for size in sizes if size is not None and (shape := edit.shape(edit.input(size, 0))) is not None]
    if len(shapes) != 2 or None in (*shapes[0], *shapes[1]):
        return None
    unknown = [Counter(dim for dim in shape if isinstance(dim, Symbol)) for shape in shapes]
    dividend, divisor = (math.prod(dim for dim in shape if isinstance(dim, int)) for shape in shapes)
    return dividend // divisor if unknown[0] == unknown[1] and divisor and dividend < 2**31 else None
