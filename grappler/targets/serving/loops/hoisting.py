"""Moves out of a loop what does not depend on its state: invariant work, and the products of its inputs."""

import numpy as np

from grappler.functions.calls import with_functions
from grappler.functions.cloning import extend
from grappler.functions.module import Module
from grappler.graph import core
from grappler.graph.catalog import ARGUMENT_OP
from grappler.ops.families import evaluate
from grappler.ops.groups import ELEMENTWISE
from grappler.ops.traits import op_set
from grappler.rewrite.availability import has_op
from grappler.rewrite.views import Node, Tensor
from grappler.schema import dtypes
from grappler.schema.dtypes import Array
from grappler.targets.loops.anatomy import Loop
from grappler_core import ordering

# No float makes these fail, so a loop that never runs goes on working. Small integer ops are not worth a variable.
_SAFE_OPS = ELEMENTWISE | op_set("MatMul BatchMatMulV2 Einsum BiasAdd Transpose Reshape ConcatV2 Softmax Mean Sum")
_SELECTING_OPS = op_set("Split SplitV Unpack Slice StridedSlice Squeeze ExpandDims Reshape")


def hoist(edit: core.Edit, loop: Loop, module: Module) -> int:
    """Returns the number of nodes that left the body."""
    hoister = _Hoister(edit, loop, may_batch=has_op(module, "BatchMatMulV2"))
    for node in loop.graph:
        hoister.look_at(node)
    if hoister.moved:
        hoister.finish(module)
    return len(hoister.moved)


class _Hoister:
    def __init__(self, edit: core.Edit, loop: Loop, may_batch: bool) -> None:
        self._edit, self._loop, self._may_batch, self._at = edit, loop, may_batch, loop.node.index
        assert loop.body.body is not None
        self._body = core.Edit(loop.body.body.graph)
        self.moved: dict[Tensor, core.Tensor] = {}  # what stands for each before the loop
        self._values: dict[Tensor, Array] = {}  # of those that follow from constants
        self._per_step: dict[Tensor, core.Tensor] = {}  # for those that have a row for each step: the counter

    def look_at(self, node: Node) -> None:
        body, inputs = self._body, node.inputs
        if not inputs or node.control_inputs or not (body.is_pure(node.index) and body.is_rewritable(node.index)):
            return
        outputs, (first, *others), kind = node.outputs, inputs, body.kind(node.index)
        if any(tensor.dtype not in dtypes.FLOATS for tensor in outputs) or not all(map(self._is_invariant, others)):
            return
        output = outputs[0]
        if self._is_invariant(first):
            if any(tensor.value is None for tensor in inputs) and self._cannot_fail(node):  # else it is constfold's
                copy = self._edit.add("/hoisted", kind, list(map(self._outside, inputs)), self._at)
                self.moved |= {tensor: (copy, tensor.port) for tensor in outputs}
        elif node.op == "MatMul" and not node.attrs["transpose_a"] and self._may_batch:
            if (sequence := self._loop.sequence_behind(first)) is not None and len(sequence.shape or ()) == 3:
                operands = [sequence._id, self._outside(others[0])]
                attrs = {"T": body.dtype(output._id), "adj_y": node.attrs["transpose_b"]}
                self.moved[output] = self._edit.add_op("/projected", "BatchMatMulV2", operands, self._at, **attrs)
                self._per_step[output] = first.node.inputs[1]._id
        elif node.op == "BiasAdd" and first in self._per_step and node.attrs["data_format"] == b"NHWC":
            self.moved[output] = (
                self._edit.add("/biased", kind, [self.moved[first], self._outside(*others)], self._at),
                0,
            )
            self._per_step[output] = self._per_step[first]

    def _cannot_fail(self, node: Node) -> bool:
        """On constants, such as a slice of the weights, trying tells."""
        values = [value for tensor in node.inputs if (value := self._value_of(tensor)) is not None]
        if node.op not in _SELECTING_OPS or len(values) < len(node.inputs):
            return node.op in _SAFE_OPS
        results = evaluate(node.op, self._body.attrs(node.index), values)
        self._values.update(zip(node.outputs, results or (), strict=False))
        return results is not None

    def _value_of(self, tensor: Tensor) -> Array | None:
        return self._values.get(tensor, (self._loop.invariant_behind(tensor) or tensor).value)

    def _is_invariant(self, tensor: Tensor) -> bool:
        is_constant = tensor.value is not None and not tensor.node.control_inputs
        is_moved = tensor in self.moved and tensor not in self._per_step
        return is_constant or is_moved or self._loop.invariant_behind(tensor) is not None

    def _outside(self, tensor: Tensor) -> core.Tensor:
        if tensor.value is not None:
            return ordering.add_constant(self._edit, "/constant", tensor.value, self._at)
        start = self._loop.invariant_behind(tensor)
        return self.moved[tensor] if start is None else start._id

    def finish(self, module: Module) -> None:
        """Each moved tensor that the body still reads comes in as a new variable."""
        edit, body, loop, library = self._edit, self._body, self._loop, module.library
        assert loop.cond.body is not None
        cond = core.Edit(loop.cond.body.graph)
        read = [t for t in self.moved if any(not n.outputs or n.outputs[0] not in self.moved for n in t.consumers)]
        kinds = [edit.catalog.kind(ARGUMENT_OP, T=body.dtype(tensor._id)) for tensor in read]
        arguments, unread = ([graph.create("hoisted", kind, []) for kind in kinds] for graph in (body, cond))
        for tensor, argument in zip(read, arguments, strict=True):
            node, value = tensor.node.index, (argument, 0)
            if tensor in self._per_step:
                axis = ordering.add_constant(body, "/axis", np.array(0, np.int32), node)
                types = {"Tparams": body.dtype(value), "Tindices": dtypes.INT32, "Taxis": dtypes.INT32}
                value = body.add_op("/row", "GatherV2", [value, self._per_step[tensor], axis], node, **types)
            body.redirect(node, {tensor.port: value})
        functions = [
            extend(library, loop.cond, "hoisted", cond, unread, is_loop_body=False),
            extend(library, loop.body, "hoisted", body, arguments, is_loop_body=True),
        ]
        variables = dict(enumerate(functions[1].types[0]))
        kind = with_functions(edit.kind(self._at), edit.catalog, [f.name for f in functions], variables, variables)
        edit.rewrite(self._at, library.settle(kind), [*edit.inputs(self._at), *(self.moved[tensor] for tensor in read)])
