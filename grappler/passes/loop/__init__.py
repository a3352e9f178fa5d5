"""Removes control flow whose course is known, and the parts of loops that nothing reads."""

from grappler.graph.core import Graph
from grappler.ops.traits import op_set
from grappler.passes.loop.frames import skip_idle_loops
from grappler.passes.loop.functional import settle_known_courses
from grappler.passes.loop.stacks import drop_unread_pushes
from grappler.passes.loop.switches import remove_dead_branches
from grappler.passes.loop.variables import drop_unread_variables
from grappler.rewrite.context import Context
from grappler_core.flags import NAMES_FUNCTION, SWITCH

_UNIFORMS = op_set("RandomUniform StatelessRandomUniform StatelessRandomUniformV2")
_THRESHOLDS = op_set("Floor Less LessEqual Greater GreaterEqual")


def run(graph: Graph, context: Context) -> Graph:
    if graph.has_any(SWITCH):
        graph = skip_idle_loops(remove_dead_branches(graph, context), context)
    if graph.has_any(NAMES_FUNCTION):
        graph = drop_unread_variables(settle_known_courses(graph, context), context)
    if graph.kinds_with_ops(_UNIFORMS) and graph.kinds_with_ops(_THRESHOLDS):
        from grappler.passes.loop.masks import drop_idle_masks

        graph = drop_idle_masks(graph, context)
    return drop_unread_pushes(graph, context)
