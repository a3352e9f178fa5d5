"""TensorFlow 1's loops as While nodes, and their TensorArrays as lists."""

from dataclasses import dataclass

from grappler.graph.core import Graph
from grappler.rewrite.context import Context
from grappler.targets.lowerings.arrays import make_lists
from grappler.targets.lowerings.frames import make_whiles
from grappler.targets.lowerings.list_shapes import ListShapes


@dataclass(frozen=True)
class V1Loops:
    """All of a graph's or none, since converters read either form, and no mixture."""

    with_conds: bool  # also loops that hold a cond, which then has to become an If
    name: str = "lower_v1_loops"

    def run(self, graph: Graph, context: Context) -> Graph:
        new = make_lists(graph, context)
        while new.with_ops({"LoopCond"}):
            if (outlined := make_whiles(new, context, self.with_conds)) is new:
                return graph
            new = outlined
            # Once a loop is inside a function, the shapes that it starts with are out of sight.
            while new.with_ops({"LoopCond"}) and (shaped := ListShapes().run(new, context)) is not new:
                new = shaped
        return new
