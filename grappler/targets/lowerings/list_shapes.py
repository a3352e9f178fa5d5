"""Tells each tensor list the shape of its items. Keras leaves the batch open there, and TF Lite needs it."""

from dataclasses import dataclass
from typing import Any

import numpy as np

from grappler.graph.core import Graph
from grappler.ops.elements import as_partial_shape
from grappler.ops.facts import Dim, Shape
from grappler.ops.traits import WHILES, op_set
from grappler.rewrite.context import Context
from grappler.rewrite.language import op
from grappler.rewrite.views import Node, Tensor
from grappler.targets.loops.anatomy import Loop, reserved_length
from grappler.targets.lowerings.list_uses import is_only_read, may_grow, only_reads, sole_write
from grappler.targets.lowerings.spellings import size_of
from grappler.targets.lowerings.writer import Writer
from grappler_core import ordering

_SOURCES = ("TensorListFromTensor", "TensorListReserve")


@dataclass(frozen=True)
class ListShapes:
    """A list checks each new item against its `element_shape`, so that is narrowed only where all items are known."""

    name: str = "lower_list_shapes"
    measures: bool = False  # a size that is known only at run time is then taken from a tensor that has it

    def run(self, graph: Graph, context: Context) -> Graph:
        if not graph.with_ops(WHILES):
            return graph
        writer = Writer(graph, context)
        for node in writer.nodes(op_set("TensorListStack")):
            self._tell_reader(writer, node)
        for loop in filter(None, (Loop.with_any_state(node, context.module) for node in writer.nodes(WHILES))):
            for variable, start in enumerate(loop.starts):
                if start.node.op in _SOURCES and writer.edit.is_rewritable(start.node.index):
                    self._narrow(writer, loop, variable)
        return writer.edit.commit()

    def _tell_reader(self, writer: Writer, stack: Node) -> None:
        """TF Lite gives up where it infers more of the stack's shape than the node says."""
        edit, (items, declared) = writer.edit, stack.inputs
        if declared.value is not None:
            old = as_partial_shape(edit.fact(declared._id))
            if (sizes := self._sizes(old, edit.fact(items._id).content, [])) is not None:
                constant = ordering.add_constant(edit, "/element_shape", np.array(sizes, np.int32), stack.index)
                ordering.replace(edit, stack.index, edit.kind(stack.index), [items._id, constant])
                writer.count("write_item_shape", stack)

    def _narrow(self, writer: Writer, loop: Loop, variable: int) -> None:
        start, end = loop.starts[variable].node, loop.node.outputs[variable]
        if start.index >= writer.edit.graph.n_nodes or not is_only_read(end):
            return
        shape: Shape
        if start.op == "TensorListFromTensor":
            rows, declared = start.inputs
            if rows._symbolic_shape is None or not only_reads(loop, variable):
                return
            shape, witnesses = rows._symbolic_shape[1:], [rows]
        else:
            declared, length = start.inputs
            if (write := sole_write(loop, variable)) is None:
                return
            shape, witnesses = loop.fact_in_body(write.inputs[2]).shape, tensors_before(loop)
            if not may_grow(write):
                _tell_length(writer, end, reserved_length(start.outputs[0]))
        old = as_partial_shape(writer.edit.fact(declared._id))
        if declared.value is None or (sizes := self._sizes(old, shape, witnesses)) is None:
            return
        told = sizes if all(isinstance(size, int) for size in sizes) else op.Pack(sizes)
        if start.op == "TensorListFromTensor":
            new = op.TensorListFromTensor(rows, told, shape_type="int32")
        else:
            new = op.TensorListReserve(told, length, element_dtype=start.attrs["element_dtype"], shape_type="int32")
        writer.count("write_item_shape", start)
        writer.replace_input(loop.node, variable, new)  # other readers of the old one may have other items

    def _sizes(self, old: Shape, shape: Shape, witnesses: list[Tensor]) -> list[Any] | None:
        """For a new `element_shape`, if there is more to tell than the old one does."""
        if shape is None or (old is not None and len(old) != len(shape)):
            return None
        sizes = [
            known if isinstance(known, int) else measure(size, witnesses if self.measures else [])
            for known, size in zip(old or shape, shape, strict=True)
        ]
        return None if old is not None and sizes == [-1 if size is None else size for size in old] else sizes


def measure(size: Dim, witnesses: list[Tensor]) -> Any:
    """The size as a number, or as that of one of these tensors. -1 if none has it."""
    if isinstance(size, int):
        return size
    for tensor in witnesses if size is not None else ():
        if size in (shape := tensor._symbolic_shape or ()):
            return size_of(tensor, shape.index(size))
    return -1


def tensors_before(loop: Loop) -> list[Tensor]:
    n_old, starts = loop.node._source.edit.graph.n_nodes, loop.node.inputs
    tensors = [start.node.inputs[0] if start.node.op == "TensorListFromTensor" else start for start in starts]
    return [tensor for tensor in tensors if tensor.node.index < n_old]  # the others have no shapes yet


def _tell_length(writer: Writer, items: Tensor, length: Dim) -> None:
    edit = writer.edit
    for node in items.consumers if isinstance(length, int) else ():
        if node.op == "TensorListStack" and node.attrs["num_elements"] == -1 and edit.is_rewritable(node.index):
            edit.rewrite(node.index, edit.catalog.modified(edit.kind(node.index), num_elements=length))
            writer.count("write_list_length", node)
