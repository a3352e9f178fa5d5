"""Computes now what does not depend on the inputs, and drops ops that have nothing to do."""

from grappler.graph.core import Graph
from grappler.passes.base.context import Context
from grappler.passes.base.known_values import SHAPE_QUERIES, is_fully_known, materialize
from grappler.passes.base.rules import RuleEdit
from grappler.passes.constfold.evaluation import fold
from grappler.passes.constfold.idle_ops import RULES
from grappler_core import queries
from grappler_core.flags import CONST, GATES


def run(graph: Graph, context: Context) -> Graph:
    cone, candidates = queries.constant_cone(graph), RULES.candidates(graph, context)
    known = []
    if graph.has_any(GATES) or graph.with_ops(SHAPE_QUERIES):  # else evaluation finds them all
        known = context.facts(graph).select(graph, CONST | GATES, is_fully_known)
    if not (cone or candidates or known):
        return graph
    edit = RuleEdit(graph, context)
    readers = materialize(edit, reversed(known)) if known else []
    fold(edit, cone + readers)
    if RULES.apply(edit, candidates):
        fold(edit, [reader for node in candidates if edit.has(node, CONST) for reader, _, _ in edit.consumers(node)])
    return edit.commit() if context.hits else graph
