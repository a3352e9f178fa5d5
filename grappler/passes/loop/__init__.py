"""Removes control flow whose course is known, and the parts of loops that nothing reads."""

from grappler.passes.base.context import Context
from grappler.passes.base.rules import RuleEdit
from grappler.passes.loop.stacks import STACKS, drop_unread_pushes
from grappler_core.graph import Graph


def run(graph: Graph, context: Context) -> Graph:
    if not (stacks := graph.with_ops(STACKS)):
        return graph
    edit = RuleEdit(graph, context)
    for stack in stacks:
        drop_unread_pushes(edit, stack)
    return edit.commit()
