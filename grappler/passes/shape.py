"""Answers questions about shapes from the shape analysis, or asks them more simply."""

import math
from collections import Counter

import numpy as np

from grappler.graph.core import Graph
from grappler.ops.facts import Symbol
from grappler.rewrite.context import Context
from grappler.rewrite.known_values import SHAPE_QUERIES, materialize
from grappler.rewrite.rules import Decline, Outcome, Replace, RuleEdit, RuleTable
from grappler.schema import dtypes

RULES = RuleTable()


def run(graph: Graph, context: Context) -> Graph:
    queries = graph.with_ops(SHAPE_QUERIES)
    if not queries:
        return graph
    edit = RuleEdit(graph, context)
    materialize(edit, context, reversed(queries))
    for node in context.trace.subjects(graph):
        if edit.op(node) in SHAPE_QUERIES and not edit.is_dropped(node):
            context.trace.stays(edit, node, "its input has an unknown shape, at least in part")
    RULES.apply(edit, RULES.candidates(graph, context))
    return edit.commit()


@RULES.rule("Prod", after=["Shape"])
def count_elements(edit: RuleEdit, node: int) -> Outcome:
    """Prod(Shape(x), 0) => Size(x)."""
    dims, axes = edit.inputs(node)
    if (shape := edit.producer(dims, {"Shape"})) is None:
        return None
    if edit.attrs(node)["keep_dims"] or edit.fact(axes).elements not in ((0,), (-1,)):
        return Decline("the product is no scalar")
    attrs = edit.attrs(shape)
    return Replace(edit.catalog.kind("Size", T=attrs["T"], out_type=attrs["out_type"]), edit.inputs(shape), [shape])


@RULES.rule("Div", "FloorDiv", after=["Size"])
def cancel_unknown_sizes(edit: RuleEdit, node: int) -> Outcome:
    """Size(x) / Size(y) => a constant, if the unknown dimensions cancel. With one of 0 it would have failed."""
    sizes = [edit.producer(tensor, {"Size"}) for tensor in edit.inputs(node)]
    shapes = [None if size is None else edit.shape(edit.input(size, 0)) for size in sizes]
    if shapes[0] is None or shapes[1] is None or None in (*shapes[0], *shapes[1]):
        return None
    unknown = [Counter(dim for dim in shape or () if isinstance(dim, Symbol)) for shape in shapes]
    dividend, divisor = (math.prod(dim for dim in shape or () if isinstance(dim, int)) for shape in shapes)
    if unknown[0] != unknown[1] or divisor == 0 or dividend >= 2**31:
        return Decline("the unknown dimensions do not cancel")
    return Replace(edit.catalog.constant(np.array(dividend // divisor, dtypes.to_numpy(edit.attrs(node)["T"]))), [])
