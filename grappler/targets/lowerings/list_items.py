"""Reads of a tensor list whose items are known, as they are once a loop is unrolled, as reads of those tensors."""

from contextlib import suppress
from dataclasses import dataclass
from typing import Any, TypeAlias

from grappler.graph.core import Graph
from grappler.ops.dims import is_known
from grappler.ops.elements import as_partial_shape
from grappler.ops.traits import op_set
from grappler.rewrite.context import Context
from grappler.rewrite.expressions import Expression
from grappler.rewrite.language import op
from grappler.rewrite.replacements import Unavailable
from grappler.rewrite.views import Node, Tensor
from grappler.targets.loops.anatomy import scalar_of
from grappler.targets.lowerings.list_uses import READERS, gives_lengths
from grappler.targets.lowerings.writer import Writer

MAX_ITEMS = 4096

_MAKERS = op_set("TensorListReserve EmptyTensorList TensorListFromTensor")
_WRITERS = op_set("TensorListSetItem TensorListPushBack TensorListResize TensorListScatterIntoExistingList")

# A tensor, one row of a tensor, or None for an item that was never set.
_Item: TypeAlias = Tensor | tuple[Tensor, int] | None


@dataclass(frozen=True)
class ListItems:
    name: str = "lower_known_lists"

    def run(self, graph: Graph, context: Context) -> Graph:
        if not graph.with_ops(READERS):
            return graph
        writer, lists = Writer(graph, context), dict[Tensor, list[_Item]]()
        for node in writer.nodes(_MAKERS | _WRITERS | READERS):
            source = node.inputs[0]
            if node.op not in READERS:
                if (items := _made(node) if node.op in _MAKERS else _written(node, lists.get(source))) is not None:
                    lists[node.outputs[0]] = items
            elif (answer := _read_rows(writer, node) or _read(node, lists.get(source))) is not None:
                with suppress(Unavailable):
                    writer.replace(node, answer)
                    writer.count("read_known_list", node)
        return writer.edit.commit()


def _made(node: Node) -> list[_Item] | None:
    if node.op == "EmptyTensorList":
        return []
    if node.op == "TensorListReserve":
        return [None] * length if (length := scalar_of(node.inputs[1])) is not None and _is_length(length) else None
    rows = node.inputs[0]
    n_rows = (rows.shape or (None,))[0]
    return [(rows, row) for row in range(n_rows)] if n_rows is not None and _is_length(n_rows) else None


def _is_length(length: int) -> bool:
    return 0 <= length <= MAX_ITEMS


def _resized(items: list[_Item], length: int) -> list[_Item] | None:
    return [*items[:length], *[None] * (length - len(items))] if _is_length(length) else None


def _written(node: Node, items: list[_Item] | None) -> list[_Item] | None:
    if items is None:
        return None
    if node.op == "TensorListPushBack":
        return [*items, node.inputs[1]]
    if node.op == "TensorListResize":
        return None if (length := scalar_of(node.inputs[1])) is None else _resized(items, length)
    news: dict[int, _Item]
    if node.op == "TensorListSetItem":
        if (index := scalar_of(node.inputs[1])) is None:
            return None
        news, may_grow = {index: node.inputs[2]}, node.attrs["resize_if_index_out_of_bounds"]
    else:
        if (indices := node.inputs[2].value) is None or indices.ndim != 1:
            return None
        news, may_grow = {index: (node.inputs[1], row) for row, index in enumerate(indices.tolist())}, True
    length = max([len(items), *(index + 1 for index in news)])
    if min(news, default=0) < 0 or (length > len(items) and not may_grow) or (new := _resized(items, length)) is None:
        return None
    for index, item in news.items():
        new[index] = item
    return new


def _read_rows(writer: Writer, node: Node) -> Expression | None:
    """Of a list that is just a tensor's rows, however many."""
    source = node.inputs[0].node
    if writer.edit.producer(node.inputs[0]._id, {"TensorListFromTensor"}) is None or node.op == "TensorListLength":
        return None
    if (rows := source.inputs[0]).dtype != node.attrs["element_dtype"] or node.op == "TensorListConcatV2":
        return None
    return rows if node.op == "TensorListStack" else op.GatherV2(rows, node.inputs[1], 0)


def _read(node: Node, items: list[_Item] | None) -> Any:
    if items is None:
        return None
    if node.op == "TensorListLength":
        return len(items)
    indices = list(range(len(items)))
    if node.op in ("TensorListGetItem", "TensorListGather"):
        if (value := node.inputs[1].value) is None or value.ndim != (node.op == "TensorListGather"):
            return None
        indices = value.ravel().tolist()
    if not indices or not 0 <= min(indices) <= max(indices) < len(items):
        return None
    chosen = [items[index] for index in indices]
    zeros = _zeros(node, chosen) if None in chosen else None
    tensors = [zeros if item is None else _tensor_of(item) for item in chosen]
    if None in tensors or any(_source_of(item).dtype != node.attrs["element_dtype"] for item in filter(None, chosen)):
        return None
    if node.op == "TensorListGetItem":
        return tensors[0]
    if node.op != "TensorListConcatV2":
        return op.Pack(tensors)
    if gives_lengths(node):
        return None
    return op.ConcatV2(tensors, 0) if len(tensors) > 1 else tensors[0]


def _source_of(item: Tensor | tuple[Tensor, int]) -> Tensor:
    return item if isinstance(item, Tensor) else item[0]


def _tensor_of(item: Tensor | tuple[Tensor, int]) -> Expression:
    return item if isinstance(item, Tensor) else op.GatherV2(*item, 0)


def _zeros(node: Node, chosen: list[_Item]) -> Expression | None:
    """What an item that was never set reads as."""
    if node.op == "TensorListConcatV2":
        return None
    if other := next(filter(None, chosen), None):
        return op.ZerosLike(_tensor_of(other))
    edit, source = node._source.edit, node.inputs[0]
    for shape in (edit.fact(source._id).content, as_partial_shape(edit.fact(node.inputs[-1]._id))):
        if shape and is_known(shape):
            return op.Fill(list(shape), 0, T=node.attrs["element_dtype"])
    return None
