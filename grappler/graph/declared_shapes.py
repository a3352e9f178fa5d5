"""The shapes that `set_shape` leaves on nodes, as `_output_shapes`. Some gradients cannot be built without them."""

import re

from grappler import protos
from grappler.graph.core import Edit, Graph
from grappler.schema import dtypes
from grappler.schema.messages import Message
from grappler_core.wire import split

_MAX_NODE_BYTES = 4096  # a larger node is a constant, whose shape is known
# An encoded `_output_shapes` whose first has an unknown rank, or an unknown size after the batch's. It spares us
# decoding the many graphs that have none.
_VAGUE = re.compile(rb"_output_shapes\x12.\x0a.\x3a(?:\x02\x18\x01|.\x12.{1,40}?\x12\x0b\x08\xff{9}\x01)", re.DOTALL)


def nodes_declaring_more(graph: Graph, data: bytes | memoryview, node_field: int) -> list[int]:
    """The float nodes that declare more of their shape than an input does: a rewrite would lose that.

    `data` is the GraphDef or FunctionDef that the graph was read from, which has its nodes in `node_field`.
    """
    if not _VAGUE.search(data):
        return []
    spans = [span for span in split(memoryview(data), node_field)[0] if len(span) <= _MAX_NODE_BYTES]
    definitions = {node.name: node for node in map(protos.NodeDef.FromString, spans)}
    edit, found = Edit(graph), []
    for name in [protos.NodeDef.FromString(span).name for span in filter(_VAGUE.search, spans)]:
        if (node := graph.find(name)) is not None:
            for consumer, _, port in edit.consumers(node):
                if graph.is_pure(consumer) and graph.dtype((consumer, 0)) in dtypes.FLOATS:
                    declared = _n_unknown(definitions.get(graph.name(consumer)), 0)
                    found += [consumer] if declared < _n_unknown(definitions[name], port) else []
    return found


def _n_unknown(node: Message | None, port: int) -> float:
    shapes = node.attr["_output_shapes"].list.shape if node is not None and "_output_shapes" in node.attr else ()
    if port >= len(shapes) or shapes[port].unknown_rank:
        return float("inf")
    return sum(dim.size < 0 for dim in shapes[port].dim)
