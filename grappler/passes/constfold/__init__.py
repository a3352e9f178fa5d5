"""Computes now what does not depend on the inputs, and drops ops that have nothing to do."""

from grappler.graph.core import Graph
from grappler.passes.constfold.evaluation import fold
from grappler.passes.constfold.idle_ops import RULES
from grappler.rewrite.context import Context
from grappler.rewrite.known_values import SHAPE_QUERIES, is_fully_known, materialize
from grappler.rewrite.rules import RuleEdit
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
    readers = materialize(edit, context, reversed(known)) if known else []
    fold(edit, context, cone + readers)
    if RULES.apply(edit, candidates):
        fold(
            edit,
            context,
            [reader for node in candidates if edit.has(node, CONST) for reader, _, _ in edit.consumers(node)],
        )
    return edit.commit()
