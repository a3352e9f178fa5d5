"""Computes now what does not depend on the inputs, and drops ops that have nothing to do."""

from grappler.graph.core import Graph
from grappler.passes.constfold.evaluation import fold
from grappler.passes.constfold.idle_ops import RULES
from grappler.rewrite.context import Context
from grappler.rewrite.known_values import SHAPE_QUERIES, materialize
from grappler.rewrite.runner import RulePass
from grappler_core import queries
from grappler_core.flags import CONST, GATES

_IDLE_OPS = RulePass(RULES)


def run(graph: Graph, context: Context) -> Graph:
    cone, known = queries.constant_cone(graph), []
    if graph.has_any(GATES) or graph.with_ops(SHAPE_QUERIES):  # else evaluation finds them all
        known = context.facts(graph).fully_known(graph, CONST | GATES)
    if not (cone or known or _IDLE_OPS.may_apply(graph, context)):
        return graph
    edit = context.edit(graph)
    readers = materialize(edit, context, reversed(known)) if known else []
    fold(edit, context, cone + readers)
    if constants := [site.root for site in _IDLE_OPS.apply(edit, context) if edit.has(site.root, CONST)]:
        fold(edit, context, [reader for node in constants for reader, _, _ in edit.consumers(node)])
    return edit.commit()
