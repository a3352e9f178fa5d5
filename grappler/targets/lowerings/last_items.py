"""Keras keeps an RNN's last output in a list of one item, though a variable of the loop ends with that value too."""

from dataclasses import dataclass

from grappler.graph.core import Graph
from grappler.ops.traits import WHILES
from grappler.rewrite.context import Context
from grappler.rewrite.language import op
from grappler.rewrite.views import Tensor
from grappler.targets.loops.anatomy import Loop, is_zero, reserved_length, scalar_of
from grappler.targets.lowerings.list_uses import sole_write
from grappler.targets.lowerings.writer import Writer


@dataclass(frozen=True)
class LastItems:
    name: str = "lower_last_items"

    def run(self, graph: Graph, context: Context) -> Graph:
        if not graph.with_ops(WHILES):
            return graph
        writer = Writer(graph, context)
        for loop in filter(None, (Loop.with_any_state(node, context.module) for node in writer.nodes(WHILES))):
            for variable, items in enumerate(loop.node.outputs):
                if (last := _last_item(loop, variable)) is None:
                    continue
                for node in items.consumers:
                    if node.op == "TensorListStack" and writer.edit.is_rewritable(node.index):
                        writer.replace(node, op.ExpandDims(last, 0))
                        writer.count("read_last_item", node)
        return writer.edit.commit()


def _last_item(loop: Loop, variable: int) -> Tensor | None:
    if (write := sole_write(loop, variable)) is None or reserved_length(loop.starts[variable]) != 1:
        return None
    _, index, item = write.inputs
    if scalar_of(index) != 0 or item not in loop.results:
        return None
    twin = loop.results.index(item)
    takes_a_step = isinstance(loop.n_steps, int) and loop.n_steps > 0  # else the list may still read as zeros
    return loop.node.outputs[twin] if takes_a_step or is_zero(loop.starts[twin]) else None
