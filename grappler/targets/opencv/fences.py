"""Nodes that compute nothing, and keep OpenCV from a wrong conclusion about their neighbours."""

import numpy as np

from grappler.graph.core import Edit, Graph
from grappler.ops.traits import op_set
from grappler.rewrite import views
from grappler.rewrite.context import Context
from grappler.rewrite.expressions import Expression, Op
from grappler.rewrite.language import RuleSet, op
from grappler.rewrite.rule_set import Answer
from grappler.rewrite.runner import RulePass
from grappler.rewrite.views import Node
from grappler.schema.dtypes import FLOAT
from grappler.targets.opencv.layers import constant_sizes
from grappler.targets.sparing import ABSORBED
from grappler_core import ordering
from grappler_core.flags import FED, NAMED

RULES = RuleSet("opencv_fences")
PASS = RulePass(RULES)

_ABSORBED = {name: ops for name, ops in ABSORBED.items() if name != "SpaceToBatchND"} | {"Mul": op_set("Add AddV2")}
_MAY_LOSE_THEIR_NAME = frozenset({*ABSORBED, "Identity", "BiasAdd", "Add", "AddV2", "BatchToSpaceND"})


@RULES.visit(*(Op((name,)) for name in _ABSORBED))
def keep_layers_apart(node: Node) -> Answer:
    (output,) = node.outputs
    readers = output.consumers
    if output.dtype != "float32" or not any(_absorbs(node, reader) for reader in readers):
        return None
    return None if len(readers) == 1 and _are_one_layer(node, readers[0]) else output * 1


def _absorbs(node: Node, reader: Node) -> bool:
    if reader.op not in _ABSORBED.get(node.op, ()):
        return False
    return node.op != "Mul" or any(factor.value is not None and factor.value.size > 1 for factor in node.inputs)


def _are_one_layer(node: Node, reader: Node) -> bool:
    if node.op == "Pad":
        margins = node.inputs[1].value
        is_spatial = margins is not None and margins.shape == (4, 2) and not margins[[0, 3]].any()
        return is_spatial and reader.attrs["padding"] == b"VALID"
    shifts = [term.value for term in reader.inputs if term.value is not None]
    return any(shift.ndim == 1 and (shift.size > 1 or reader.op == "BiasAdd") for shift in shifts)


@RULES.visit(op.Reshape)
def reshape_as_image(node: Node) -> Answer:
    """It moves the channels rightly only from an image, or to single pixels. Then it has to be told where they are."""
    (output,), (source, target) = node.outputs, node.inputs
    if output.dtype != "float32" or target.value is None or target.value.shape != (4,):
        return None
    sizes, known = target.value.tolist(), constant_sizes(output.shape)
    is_for_pixels = is_taken_for_pixels(sizes) and sizes[1:3] == [1, 1]
    if known and not is_for_pixels and source.shape is not None and len(source.shape) != 4:
        return op.Reshape(_as_image(op.Reshape(source, [-1, 1, 1, known[3]])), target)
    if known and not is_for_pixels and is_taken_for_pixels(sizes):
        if known[1] > 1 or known[2] == 1:
            return op.Reshape(source, known)
        column = _as_image(op.Reshape(source, [known[0], known[2], 1, known[3]]))
        return op.Transpose(op.Transpose(column, [0, 3, 2, 1]), [0, 2, 3, 1])
    return None if all("data_format" in reader.attrs for reader in output.consumers) else _as_image(output)


def is_taken_for_pixels(sizes: list[int]) -> bool:
    """Whether OpenCV reads this target of a Reshape as one of height and width 1."""
    return len(sizes) == 4 and abs(sizes[0]) == abs(sizes[1]) == 1


def _as_image(tensor: Expression) -> Expression:
    """By its attribute data_format."""
    return op.MaxPool(tensor, ksize=(1, 1, 1, 1), strides=(1, 1, 1, 1), padding="VALID")


class ScaledShifts:
    """Its layer that only adds a number to each channel fails on a batch, unlike the one that multiplies first."""

    name = "opencv_shifts"

    def run(self, graph: Graph, context: Context) -> Graph:
        edit, (times, plus) = Edit(graph), (graph.catalog.kind(name, T=FLOAT) for name in ("Mul", "AddV2"))
        for node in views.Graph(graph, context.facts).nodes(("Add", "AddV2", "BiasAdd")):
            if node.attrs.get("data_format") == b"NCHW" or not edit.is_rewritable(node.index):
                continue
            x, shift = sorted(node.inputs, key=lambda term: term.value is not None)
            value = shift.value if x.dtype == "float32" else None
            if value is not None and value.ndim == 1 and value.size > 1 and not _absorbs(x.node, node):
                ones = ordering.add_constant(edit, "/ones", np.ones_like(value), node.index)
                scaled = edit.add("/scaled", times, [(x.node.index, x.port), ones], node.index)
                edit.rewrite(node.index, plus, [(scaled, 0), (shift.node.index, 0)])
                context.trace.hits["scale_before_shift"] += 1
        return edit.commit()


class NamedOutputs:
    """It removes each Identity and names a merged layer after its first node, so `forward` could not ask for these."""

    name = "opencv_outputs"

    def run(self, graph: Graph, context: Context) -> Graph:
        if context.scope is not context.module.top:
            return graph
        edit, times = Edit(graph), graph.catalog.kind("Mul", T=FLOAT)
        for node in graph.having(NAMED):
            if graph.op(node) in _MAY_LOSE_THEIR_NAME and graph.dtype((node, 0)) == FLOAT and not graph.has(node, FED):
                value = graph.inputs(node)[0]
                if graph.op(node) != "Identity":
                    value = edit.add("/unnamed", graph.kind(node), graph.inputs(node), node), 0
                edit.rewrite(node, times, [value, ordering.add_constant(edit, "/one", np.ones((), np.float32), node)])
                context.trace.hits["name_output"] += 1
        return edit.commit()


class OwnBlocks:
    """It reads a SpaceToBatchND as the start of just one atrous convolution."""

    name = "opencv_blocks"

    def run(self, graph: Graph, context: Context) -> Graph:
        edit = Edit(graph)
        for node in filter(edit.is_rewritable, graph.with_ops({"SpaceToBatchND"})):
            for reader, slot, _ in edit.consumers(node)[1:] if not edit.controls(node) else ():
                edit.set_input(reader, slot, (edit.add("/copy", graph.kind(node), graph.inputs(node), node), 0))
                context.trace.hits["copy_blocks"] += 1
        return edit.commit()
