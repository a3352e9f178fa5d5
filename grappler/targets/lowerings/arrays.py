"""TensorFlow 1's TensorArrays as tensor lists.

An array is a resource. Each op on it also reads a scalar, the flow, which the last write gave, so that they run in
order. A list is a value, and takes the flow's place: through the same Switches and Merges, to the same ops.
"""

from typing import Any

import numpy as np

from grappler.graph.core import Edit, Graph, Tensor
from grappler.ops.facts import Dim, Shape
from grappler.ops.traits import op_set
from grappler.rewrite.context import Context
from grappler.rewrite.values import plain_shape
from grappler.schema import dtypes
from grappler_core import ordering
from grappler_core.flags import FRAME_EDGE

_CARRIERS = op_set("Identity Enter Exit Switch Merge NextIteration")
_WRITES = op_set("TensorArrayWriteV3 TensorArrayScatterV3")
_READS = op_set("TensorArrayReadV3 TensorArrayGatherV3 TensorArraySizeV3 TensorArrayConcatV3")


def make_lists(graph: Graph, context: Context) -> Graph:
    if not (nodes := graph.with_ops({"TensorArrayV3"})):
        return graph
    edit = context.edit(graph)
    arrays = [_Array(edit, node) for node in nodes]
    for array in arrays:
        if objection := array.objection:
            context.trace.stays(edit, array.node, objection, despite="make_list")
    for array in arrays:
        if not array.objection:
            array.make_list()
            context.trace.hits["make_list"] += 1
            context.trace.changed(edit, array.node, "is rewritten by make_list")
    return edit.commit()


def _follow(edit: Edit, start: Tensor, through: frozenset[str]) -> tuple[set[Tensor], set[int]]:
    """The tensors that hand on this one by way of those ops, and all nodes that read any of them."""
    tensors, readers, pending = {start}, set[int](), [start]
    for producer, port in pending:  # which grows
        for node in {node for node, _, read in edit.consumers(producer) if read == port} - readers:
            readers.add(node)
            if edit.op(node) in through:
                pending += (outputs := [(node, 0), (node, 1)] if edit.op(node) == "Switch" else [(node, 0)])
                tensors.update(outputs)
    return tensors, readers


class _Array:
    def __init__(self, edit: Edit, node: int) -> None:
        self._edit, self.node, self._attrs = edit, node, edit.attrs(node)
        self._handles, self._handle_readers = _follow(edit, (node, 0), _CARRIERS - {"Merge"})
        self._flows, self._flow_readers = _follow(edit, (node, 1), _CARRIERS | _WRITES)
        self._uses = sorted(node for node in self._flow_readers if edit.op(node) not in _CARRIERS)
        self.objection = self._find_objection()
        # Asked now, since the shape analysis knows nothing of nodes that have changed.
        self._whole = set() if self.objection else set(filter(self._takes_all, self._uses))
        self._item_shape: Shape = self._attrs.get("element_shape")
        writes = [node for node in self._uses if edit.op(node) in _WRITES]
        if (
            len(writes) == 1
            and writes[0] in self._whole
            and (rows := plain_shape(edit.shape(edit.input(writes[0], 2))))
        ):
            self._item_shape = rows[1:] if self._item_shape is None else self._item_shape

    def _find_objection(self) -> str | None:
        edit = self._edit
        nodes = {self.node, *self._handle_readers, *self._flow_readers}
        if not all(map(edit.is_rewritable, nodes)):
            return "one of its nodes is fed or malformed"
        if any(edit.is_root(node) for node in nodes if edit.op(node) not in _READS):
            return "its handle or its flow is an output"
        if {node for node in self._handle_readers if edit.op(node) not in _CARRIERS} != set(self._uses):
            return "its handle and its flow go different ways"
        for node in self._flow_readers:
            name, inputs = edit.op(node), edit.inputs(node)
            if name in _CARRIERS:
                fits = self._flows.issuperset(inputs if name == "Merge" else inputs[:1])
            else:
                fits = name in _WRITES | _READS and inputs[0] in self._handles and inputs[-1] in self._flows
                fits = fits and self._flows.isdisjoint(inputs[:-1])
            if not fits:
                return f"a {name} uses it in a way that a list does not allow"
            if name in _WRITES and any(edit.op(other) != "Const" for other in edit.control_consumers(node)):
                return "a node waits for a write, so it may see an item that its flow does not tell of"
        return None

    def _number(self, scalar: Tensor) -> Dim:
        fact = self._edit.fact(scalar)
        return fact.elements[0] if fact.shape == () and fact.elements else None

    def _takes_all(self, node: int) -> bool:
        """Whether it is an `unstack` into the new array, or a `stack`."""
        edit = self._edit
        if edit.op(node) not in ("TensorArrayScatterV3", "TensorArrayGatherV3"):
            return False
        indices, flow, size = edit.input(node, 1), edit.inputs(node)[-1], edit.input(self.node, 0)
        is_gather = edit.op(node) == "TensorArrayGatherV3"
        count: Dim = None
        if (value := edit.constant(indices)) is not None and np.array_equal(value, np.arange(value.size)):
            count = value.size
        elif (counting := edit.producer(indices, {"Range"})) is not None:
            first, limit, step = edit.inputs(counting)
            if (self._number(first), self._number(step)) != (0, 1):
                return False
            if is_gather and edit.op(limit[0]) == "TensorArraySizeV3" and edit.input(limit[0], 1) == flow:
                return True
            count = self._number(limit)
        is_fixed = not self._attrs["dynamic_size"] if is_gather else flow == (self.node, 1)
        return is_fixed and count is not None and count == self._number(size)

    def make_list(self) -> None:
        edit, node, dtype = self._edit, self.node, self._attrs["dtype"]
        inputs = [self._shape(self._attrs["element_shape"], node), edit.input(node, 0)]
        for use in self._uses:
            self._rewrite(use, dtype)
        for carrier in self._flow_readers.difference(self._uses):
            edit.rewrite(carrier, edit.catalog.modified(edit.kind(carrier), T=dtypes.VARIANT))
        edit.rewrite(node, edit.catalog.kind("TensorListReserve", element_dtype=dtype, shape_type=dtypes.INT32), inputs)
        edit.redirect(node, {1: (node, 0)})

    def _rewrite(self, node: int, dtype: int) -> None:
        edit, name = self._edit, self._edit.op(node)
        _, *operands, items = edit.inputs(node)
        attrs: dict[str, Any] = {"element_dtype": dtype}
        declared = edit.attrs(node).get("element_shape")
        declared = self._item_shape if declared is None else declared
        if name == "TensorArraySizeV3":
            new, inputs, attrs = "TensorListLength", [items], {}
        elif name == "TensorArrayWriteV3":
            new, inputs = "TensorListSetItem", [items, *operands]
            attrs |= {"resize_if_index_out_of_bounds": True} if self._attrs["dynamic_size"] else {}
        elif name == "TensorArrayScatterV3" and node in self._whole:
            new, inputs = "TensorListFromTensor", [operands[1], self._shape(declared, node)]
            attrs["shape_type"] = dtypes.INT32
        elif name == "TensorArrayScatterV3":
            new, inputs = "TensorListScatterIntoExistingList", [items, *operands[::-1]]
        elif name == "TensorArrayConcatV3":
            no_sizes = self._constant("/leading_dims", np.zeros(0, np.int64), node)
            rest = edit.attrs(node)["element_shape_except0"]
            new, inputs = "TensorListConcatV2", [items, self._shape(rest and (None, *rest), node), no_sizes]
            attrs["shape_type"] = dtypes.INT32
        elif node in self._whole:
            new, inputs = "TensorListStack", [items, self._shape(declared, node)]
        else:
            new = "TensorListGetItem" if name == "TensorArrayReadV3" else "TensorListGather"
            inputs = [items, *operands, self._shape(declared, node)]
        edit.rewrite(node, edit.catalog.kind(new, **attrs), inputs)

    def _shape(self, shape: Shape, beside: int) -> Tensor:
        """As lists spell it."""
        sizes = -1 if shape is None else [-1 if size is None else size for size in shape]
        return self._constant("/element_shape", np.array(sizes, np.int32), beside)

    def _constant(self, suffix: str, value: dtypes.Array, beside: int) -> Tensor:
        """In a loop it waits for the node's second input, since the first is the handle, which goes."""
        edit = self._edit
        constant = edit.add(suffix, edit.catalog.constant(value), [], beside)
        if edit.follows(beside, FRAME_EDGE):
            edit.add_control(constant, ordering.gate_for(edit, beside, min(1, edit.n_inputs(beside) - 1)))
        return constant, 0
