"""Converts convolutions, pools, batch norms and bias adds to the data format of the settings.

`recipes` says how one node converts, `regions` chooses the nodes, and `twins` rewrites them in one sweep.
Nothing happens unless an op is in the other format, so a second run changes nothing.
"""

from grappler.graph.core import Graph
from grappler.ops.groups import DATA_FORMATS
from grappler.passes.layout.recipes import BIAS_OPS, FORMATTED_OPS, Recipe, recipe_for
from grappler.passes.layout.regions import add_regions
from grappler.passes.layout.twins import Twins
from grappler.rewrite.context import Context


def run(graph: Graph, context: Context) -> Graph:
    to_channels_first = context.settings.layout == "NCHW"
    old_formats = DATA_FORMATS[not to_channels_first].values()
    # For a bias, NHWC only means the last axis, of an image or not. It converts if its neighbours do.
    ops = FORMATTED_OPS - BIAS_OPS if to_channels_first else FORMATTED_OPS
    nodes = [node for node in graph.with_ops(ops) if graph.kind(node).attrs.get("data_format") in old_formats]
    if not nodes:
        return graph
    edit, trace, layout = context.edit(graph), context.trace, context.settings.layout
    recipes: dict[int, Recipe] = {}
    for node in nodes:
        if (recipe := recipe_for(edit, node, to_channels_first)) is not None:
            recipes[node] = recipe
        else:
            trace.stays(edit, node, f"it is fed, its rank is not known to be 4 or 5, or {layout} lacks it")
    add_regions(edit, recipes, trace)

    twins = Twins(edit, layout)
    for node in sorted(recipes):  # producers first
        trace.hits["convert_data_format" if edit.op(node) in FORMATTED_OPS else "move_transpose"] += 1
        trace.changed(edit, node, f"is converted to {layout}", twins.convert(node, recipes[node]))
    return edit.commit()
