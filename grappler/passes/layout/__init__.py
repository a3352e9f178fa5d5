"""Converts convolutions, pools, batch norms and bias adds to the data format of the settings.

`recipes` says how one node converts, `regions` chooses the nodes, and `twins` rewrites them in one sweep.
Nothing happens unless an op is in the other format, so a second run changes nothing.
"""

from grappler.graph.core import Graph
from grappler.passes.base.context import Context
from grappler.passes.base.rules import RuleEdit
from grappler.passes.layout.axes import DATA_FORMATS
from grappler.passes.layout.recipes import BIAS_OPS, FORMATTED_OPS, Recipe, recipe_for
from grappler.passes.layout.regions import add_regions
from grappler.passes.layout.twins import Twins


def run(graph: Graph, context: Context) -> Graph:
    to_channels_first = context.settings.layout == "NCHW"
    old_formats = DATA_FORMATS[not to_channels_first].values()
    # For a bias, NHWC only means the last axis, of an image or not. It converts if its neighbours do.
    ops = FORMATTED_OPS - BIAS_OPS if to_channels_first else FORMATTED_OPS
    nodes = [node for node in graph.with_ops(ops) if graph.kind(node).attrs.get("data_format") in old_formats]
    if not nodes:
        return graph
    edit, watched = RuleEdit(graph, context), context.watched(graph)
    recipes: dict[int, Recipe] = {}
    for node in nodes:
        if (recipe := recipe_for(edit, node, to_channels_first)) is not None:
            recipes[node] = recipe
        elif node == watched:
            context.note(f"stays: it is fed, its rank is not known to be 4 or 5, or {context.settings.layout} lacks it")
    add_regions(edit, recipes)

    twins = Twins(edit)
    for node in sorted(recipes):  # producers first
        context.hits["convert_data_format" if edit.op(node) in FORMATTED_OPS else "move_transpose"] += 1
        twin = twins.convert(node, recipes[node])
        if node == watched:
            context.note(f"is converted to {context.settings.layout}", None if twin == node else edit.name(twin))
    return edit.commit()
