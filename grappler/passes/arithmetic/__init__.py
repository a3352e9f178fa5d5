"""Algebraic identities, one rule each. Those that may change a float result need --aggressive.

No rule adds to the number of nodes, and none undoes another.
"""

from grappler.graph.core import Graph
from grappler.passes.arithmetic import (  # noqa: F401  (importing a family registers its rules)
    casts,
    chains,
    constants,
    joining,
    logic,
    powers,
    regrouping,
    reshaping,
    transposes,
    unary,
)
from grappler.passes.arithmetic.table import RULES
from grappler.rewrite.context import Context
from grappler.rewrite.runner import RulePass

_RULES = RulePass(RULES)


def run(graph: Graph, context: Context) -> Graph:
    steps, concats = chains.chained_integer_steps(graph), chains.nested_concats(graph)
    if not (steps or concats or _RULES.may_apply(graph, context)):
        return graph
    edit = context.edit(graph)
    chains.combine_integer_steps(edit, context.trace, steps)
    chains.flatten_concats(edit, context.trace, concats)
    _RULES.apply(edit, context)
    return edit.commit()
