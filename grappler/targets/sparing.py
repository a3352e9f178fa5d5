"""Keeps a graph that OpenCV can read as it is readable, also where no target was named.

OpenCV lacks most ops, and knows some layers only by the very nodes that Keras wrote for them.
"""

from collections import Counter
from collections.abc import Iterator

from grappler.functions.module import Module
from grappler.functions.traversal import post_order
from grappler.graph.core import Graph
from grappler.ops.traits import op_set
from grappler.rewrite import views
from grappler.rewrite.availability import has_op
from grappler.schema.dtypes import FLOAT
from grappler.targets.converter import listed_ops

_ONLY_IN_IDIOMS = op_set("Cast Maximum Minimum Neg Prod Rsqrt")
_SIZE_SLOTS = {"Conv2DBackpropInput": 0, "ResizeBilinear": 1, "ResizeNearestNeighbor": 1, "Reshape": 1}
_FIRST_HALVES = op_set("Pad SpaceToBatchND Conv2D DepthwiseConv2dNative MatMul")  # of layers that end with their reader


def spare_opencv(module: Module) -> None:
    graph = module.top.graph
    if _takes_an_image(graph) and graph.count_ops().keys() <= (ops := listed_ops("opencv")) | _ONLY_IN_IDIOMS:
        module.reader_ops = frozenset(op for op in ops if has_op(module, op))
        view = views.Graph(graph, module.shapes.analyze)
        module.idiom_nodes = [node.name for node in (*_sizing(view), *_twins(graph, view))]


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
        shape, sizes = node.outputs[0].shape or (None,) * 4, node.inputs[_SIZE_SLOTS[node.op] :][:1]
        n_unknown = shape[but_for_the_batch or node.op.startswith("Resize") :].count(None)
        if n_unknown > (node.op == "Reshape"):
            cone = list(post_order([size.node for size in sizes], producers))
            yield from cone if any(other.op == "Shape" for other in cone) else ()


def _twins(graph: Graph, view: views.Graph) -> Iterator[views.Node]:
    """Equal nodes that it cannot share: it merges each with its reader, and negates the slopes of a PReLU in place."""

    def key(node: int) -> object:
        sources = [graph.kind(other) if graph.is_constant(other) else other for other, _ in graph.inputs(node)]
        return graph.kind(node), *sources

    keys = {node: key(node) for node in graph.with_ops(_FIRST_HALVES)}
    counts = Counter(keys.values())
    yield from (view[node] for node in keys if counts[keys[node]] > 1)
    for negation in view.nodes("Neg"):
        for relu in (node for node in negation.outputs[0].consumers if node.op == "Relu"):
            factors = [tensor for node in relu.outputs[0].consumers if node.op == "Mul" for tensor in node.inputs]
            yield from (tensor.node for tensor in factors if tensor.value is not None)
