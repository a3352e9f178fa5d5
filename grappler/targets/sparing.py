"""Keeps a graph that OpenCV can read as it is readable, also where no target was named.

OpenCV lacks most ops, and knows some layers only by the very nodes that Keras wrote for them.
"""

from collections.abc import Container, Hashable, Iterator

from grappler.functions.module import Module
from grappler.functions.traversal import post_order
from grappler.graph.core import Graph
from grappler.ops.traits import op_set
from grappler.rewrite import views
from grappler.rewrite.availability import has_op
from grappler.schema.dtypes import FLOAT
from grappler.targets.converter import listed_ops

_CONVOLUTIONS = op_set("Conv2D DepthwiseConv2dNative")
# It makes one layer of a node and a reader of these ops, whoever else reads the node.
ABSORBED = {
    **dict.fromkeys((*_CONVOLUTIONS, "Conv3D", "Conv2DBackpropInput"), op_set("BiasAdd")),
    "MatMul": op_set("BiasAdd Add AddV2"),
    **dict.fromkeys(("Pad", "SpaceToBatchND"), _CONVOLUTIONS),
}
_ONLY_IN_IDIOMS = op_set("Cast Maximum Minimum Neg Prod Rsqrt")
_SIZE_SLOTS = {"Conv2DBackpropInput": 0, "ResizeBilinear": 1, "ResizeNearestNeighbor": 1, "Reshape": 1}


def spare_opencv(module: Module) -> None:
    graph = module.top.graph
    if _takes_an_image(graph) and graph.count_ops().keys() <= (ops := listed_ops("opencv")) | _ONLY_IN_IDIOMS:
        module.reader_ops = frozenset(op for op in ops if has_op(module, op))
        view = views.Graph(graph, module.shapes.analyze)
        module.idiom_nodes = [node.name for node in (*_sizing(view), *_twins(graph, view), *_slopes(view))]


def spare_open_sizes(module: Module) -> None:
    """For the target, which writes every other idiom anew."""
    view = views.Graph(module.top.graph, module.shapes.analyze)
    module.idiom_nodes = [node.name for node in _sizing(view, but_for_the_batch=True)]


def _takes_an_image(graph: Graph) -> bool:
    inputs = [kind.attrs for kind in graph.kinds_with_ops({"Placeholder"})]
    return any(attrs.get("dtype") == FLOAT and len(attrs.get("shape") or ()) == 4 for attrs in inputs)


def _sizing(graph: views.Graph, but_for_the_batch: bool = False) -> Iterator[views.Node]:
    """What computes a layer's size, where folding would take only a part of that."""

    def producers(node: views.Node) -> list[views.Node]:
        return [] if node.op == "Shape" else [tensor.node for tensor in node.inputs if tensor.dtype != "float32"]

    for node in graph.nodes(_SIZE_SLOTS) if graph.nodes("Shape") else ():
        sizes = [size.node for size in node.inputs[_SIZE_SLOTS[node.op] :][:1] if size.node.op in ("Pack", "Mul")]
        shape = (node.outputs[0].shape or (None,) * 4)[but_for_the_batch or node.op.startswith("Resize") :]
        if shape.count(None) > (node.op == "Reshape"):  # whose one unknown size becomes -1
            cone = list(post_order(sizes, producers))
            ops = {other.op for other in cone}
            yield from cone if "Shape" in ops and (node.op == "Reshape" or ops & {"Mul", "RealDiv"}) else ()


def _twins(graph: Graph, view: views.Graph) -> Iterator[views.Node]:
    """Equal nodes that go into different layers."""

    def key(node: int, but_for: Container[int] = ()) -> Hashable:
        inputs = [tensor for tensor in graph.inputs(node) if tensor[0] not in but_for]
        return graph.kind(node), *(graph.kind(t[0]) if graph.is_constant(t[0]) else t for t in inputs)

    groups: dict[Hashable, list[int]] = {}
    for node in graph.with_ops(ABSORBED):
        groups.setdefault(key(node), []).append(node)
    for twins in (group for group in groups.values() if len(group) > 1):
        readers = [reader for twin in twins for reader in view[twin].outputs[0].consumers]
        is_absorbed = any(reader.op in ABSORBED[graph.op(twins[0])] for reader in readers)
        if is_absorbed and len({key(reader.index, twins) for reader in readers}) > 1:
            yield from (view[twin] for twin in twins)


def _slopes(graph: views.Graph) -> Iterator[views.Node]:
    """Those of a PReLU, which it negates in place, once for each reader."""
    for negation in graph.nodes("Neg"):
        for relu in (node for node in negation.outputs[0].consumers if node.op == "Relu"):
            factors = [tensor for node in relu.outputs[0].consumers if node.op == "Mul" for tensor in node.inputs]
            yield from (tensor.node for tensor in factors if tensor.value is not None)
