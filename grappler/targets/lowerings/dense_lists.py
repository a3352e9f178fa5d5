"""A list that a loop fills as one tensor of rows. Each step then copies it, so this is for lists that a converter
would refuse or get wrong."""

from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass
from functools import reduce

from grappler.functions.calls import with_functions
from grappler.functions.cloning import clone
from grappler.functions.function import Function
from grappler.graph.catalog import ARGUMENT_OP, RESULT_OP
from grappler.graph.core import Graph
from grappler.ops.dims import merge
from grappler.ops.facts import NotModelled
from grappler.ops.traits import WHILES, op_set
from grappler.rewrite.context import Context
from grappler.rewrite.expressions import Expression
from grappler.rewrite.language import op
from grappler.rewrite.views import Node
from grappler.schema import dtypes
from grappler.targets.loops.anatomy import Loop
from grappler.targets.lowerings.list_shapes import measure, tensors_before
from grappler.targets.lowerings.list_uses import append_in, gives_lengths, is_only_read, lists_of, may_grow, sole_write
from grappler.targets.lowerings.writer import Writer

_AS_ROWS = op_set("TensorListStack TensorListGetItem TensorListGather")
_JOINED = op_set("TensorListConcatV2")


@dataclass(frozen=True)
class DenseLists:
    is_taken: Callable[[Loop, int], bool]  # by the converter, as the list that it is
    name: str = "lower_lists_to_rows"

    def run(self, graph: Graph, context: Context) -> Graph:
        while graph.with_ops(WHILES) and (changed := self._take_one(graph, context)) is not graph:
            graph = changed
        return graph

    def _take_one(self, graph: Graph, context: Context) -> Graph:
        writer = Writer(graph, context)
        for loop in filter(None, (Loop.of(node, context.module) for node in writer.nodes(WHILES))):
            if any(_make_rows(writer, context, loop, i) for i in lists_of(loop) if not self.is_taken(loop, i)):
                writer.count("keep_list_as_rows", loop.node)
                break  # the shapes that others would ask for are out of date
        return writer.edit.commit()


def _make_rows(writer: Writer, context: Context, loop: Loop, variable: int) -> bool:
    edit, start, items = writer.edit, loop.starts[variable].node, loop.node.outputs[variable]
    early_writes = []  # before the loop, the last first
    while start.op == "TensorListSetItem" and not may_grow(start) and edit.is_rewritable(start.index):
        early_writes.append(start)
        start = start.inputs[0].node
    append = append_in(loop, variable)
    write = append or sole_write(loop, variable)
    if write is None or loop.is_tested(variable):
        return False
    if not all(edit.is_rewritable(node.index) for node in (start, *items.consumers)):
        return False
    if not append and (start.op != "TensorListReserve" or may_grow(write)):
        return False
    inner = [node for node in (*loop.arguments[variable].consumers, *write.outputs[0].consumers) if node != write]
    is_joined = append is not None and is_only_read(items, _JOINED) and not any(map(gives_lengths, items.consumers))
    if not (is_joined or is_only_read(items, _AS_ROWS)) or sum(node.op not in _AS_ROWS for node in inner) > 1:
        return False
    shape, dtype = loop.fact_in_body(write.inputs[-1]).shape, int(write.attrs["element_dtype"])
    with suppress(NotModelled):  # then no write succeeds
        shape = merge(shape, edit.fact(items._id).content)
    if any(edit.shape(node.inputs[2]._id) != shape for node in early_writes):
        return False
    if shape is None or dtype in (dtypes.STRING, dtypes.VARIANT):
        return False
    if -1 in (row := [measure(size, tensors_before(loop)) for size in shape[is_joined:]]):
        return False

    shapes = [output.shape for output in loop.node.outputs]
    cond, body = (_with_argument(context, function, variable, dtype) for function in (loop.cond, loop.body))
    rows, new = body.node(write.index).inputs[0], body.node(write.index).inputs[-1]
    appended = op.ConcatV2([rows, new if is_joined else op.ExpandDims(new, 0)], 0)
    body.replace(body.node(write.index), appended if append else _with_row(rows, body.node(write.index)), dtype)
    for node in inner:
        if node.op in _AS_ROWS:
            _read_rows(body, body.node(node.index))
        else:
            body.edit.rewrite(node.index, edit.catalog.kind(RESULT_OP, T=dtype))
    _retype(writer, loop, {variable: dtype}, cond.edit.commit(), body.edit.commit())
    # Without these, TF Lite takes each variable to keep the shape that it starts with.
    shapes[variable] = (None, *(size if isinstance(size, int) else None for size in row))
    declared = edit.catalog.modified(edit.kind(loop.node.index), output_shapes=shapes)
    edit.rewrite(loop.node.index, writer.module.library.settle(declared))
    sizes = [1 if append else start.inputs[1], *row]  # TF Lite's loops take no empty constant, so one row is spare
    sizes_tensor = sizes if all(isinstance(size, int) for size in sizes) else op.Pack(sizes)
    zeros: Expression = op.Fill(sizes_tensor, 0, T=dtype)
    writer.replace_input(loop.node, variable, reduce(_with_row, reversed(early_writes), zeros))
    for reader in items.consumers:
        _read_rows(writer, reader, has_spare_row=append is not None)
    return True


def _with_row(rows: Expression, write: Node) -> Expression:
    _, index, item = write.inputs
    return op.TensorScatterUpdate(rows, op.Reshape(index, [1, 1]), op.ExpandDims(item, 0))


def _with_argument(context: Context, function: Function, variable: int, dtype: int) -> Writer:
    assert function.body is not None
    writer = Writer(function.body.graph, context)
    writer.edit.rewrite(function.body.arguments[variable], writer.edit.catalog.kind(ARGUMENT_OP, T=dtype))
    return writer


def _retype(writer: Writer, loop: Loop, new_types: dict[int, int], cond: Graph, body: Graph) -> None:
    edit, library, node = writer.edit, writer.module.library, loop.node.index
    types = dict(enumerate(loop.body.types[0])) | new_types
    names = [
        clone(library, loop.cond, "with_rows", cond, types, dict(enumerate(loop.cond.types[1]))).name,
        clone(library, loop.body, "with_rows", body, types, types).name,
    ]
    edit.rewrite(node, library.settle(with_functions(edit.kind(node), edit.catalog, names, types, types)))


def _read_rows(writer: Writer, reader: Node, has_spare_row: bool = False) -> None:
    items, indices, *_ = reader.inputs
    rows = op.StridedSlice(items, [1], [0], [1], end_mask=1) if has_spare_row else items
    picks = reader.op in ("TensorListGetItem", "TensorListGather")
    writer.replace(reader, op.GatherV2(rows, indices, 0) if picks else rows)
