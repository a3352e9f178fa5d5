"""Gives each converted node a twin in the new layout, and makes the node itself a Transpose of its twin.

So every name keeps its value. Twins read each other, and the Transposes that nothing reads are dropped.
"""

import numpy as np

from grappler.graph.core import Edit, Tensor
from grappler.graph.kinds import Kind
from grappler.ops.facts import Shape
from grappler.passes.layout.axes import Move, reshape_target
from grappler.passes.layout.recipes import Recipe
from grappler.schema import dtypes
from grappler.schema.dtypes import Array
from grappler_core import ordering

MAX_COPIED_BYTES = 4096  # a larger constant may be shared, and constfold decides whether to store it anew

# For each op that applies a constant vector to a tensor, the attributes that give their types.
_TYPE_ATTRS = {"Transpose": ("T", "Tperm"), "Reshape": ("T", "Tshape"), "Gather": ("Tparams", "Tindices")}


def is_transpose(edit: Edit, node: int, move: Move) -> bool:
    """Whether the node does this move and no more. One that reads a variable also takes a snapshot."""
    if edit.producer((node, 0), {"Transpose"}) is None:
        return False
    source, permutation = edit.inputs(node)
    axes = edit.constant(permutation)
    return axes is not None and axes.tolist() == move.permutation and not ordering.may_change_later(edit, source)


class Twins:
    def __init__(self, edit: Edit, layout: str) -> None:
        self._edit = edit
        self._twins: dict[tuple[Tensor, Move], Tensor] = {}
        self._suffix = f"/{layout}"

    def convert(self, node: int, recipe: Recipe) -> int:
        """Returns the node that now does the work."""
        edit, move = self._edit, recipe.move
        cancels = is_transpose(edit, node, move)
        inputs = edit.inputs(node)
        for slot in recipe.image_slots:
            inputs[slot] = self._in_new_layout(node, slot, move)
        for slot in recipe.per_axis_slots:
            inputs[slot] = self._with_rows_moved(node, slot, move)
        for slot, value in recipe.constants.items():
            inputs[slot] = self._constant_like(inputs[slot], value)

        if edit.op(node) == "Shape":
            twin = self._twin_of(node, recipe.kind, inputs)
            self._become(node, "Gather", (twin, 0), edit.dtype((twin, 0)), move.back.permutation)
        elif recipe.image_ports:
            twin = self._twin_of(node, recipe.kind, inputs)
            self._hand_over(node, twin, recipe)
        else:
            twin = node
            edit.rewrite(node, recipe.kind, inputs)
            if cancels:
                ordering.forward(edit, node, inputs[0])
        return twin

    def _hand_over(self, node: int, twin: int, recipe: Recipe) -> None:
        """Make the node give the twin's outputs, in the old layout."""
        edit, move, types = self._edit, recipe.move, recipe.kind.output_types
        edit.remove_controls(node, set(edit.controls(node)))
        for consumer in edit.control_consumers(node):
            edit.remove_controls(consumer, {node})
            edit.add_control(consumer, twin)
        outputs = {port: (twin, port) for port in range(len(types))}
        for port in recipe.image_ports:
            shape = edit.shape((node, port))
            new_shape = tuple([shape[axis] for axis in move.permutation]) if shape and len(shape) == move.rank else None
            restorer = node if len(types) == 1 else self._stub((twin, port), types[port], node, f"/output_{port}")
            self._become_move(restorer, (twin, port), types[port], new_shape, move.back)
            outputs[port] = restorer, 0
            self._twins[(node, port), move] = self._twins[outputs[port], move] = twin, port
        if len(types) > 1 and edit.is_root(node):  # any of its ports may be fetched
            edit.rewrite(node, edit.catalog.kind("IdentityN", T=types), list(outputs.values()))
        elif len(types) > 1:
            edit.redirect(node, outputs)

    def _in_new_layout(self, consumer: int, slot: int, move: Move) -> Tensor:
        edit = self._edit
        tensor = edit.input(consumer, slot)
        if (tensor, move) in self._twins:
            return self._twins[tensor, move]
        twin = self._remake(tensor, move)
        if twin is None:
            twin = self._add_move(consumer, slot, move)
            if edit.op(twin[0]) == "Transpose" and ordering.may_change_later(edit, tensor):
                # It reads a variable in the consumer's place, so no sooner, and for no other consumer.
                others = [
                    ordering.gate_for(edit, consumer, other)
                    for other in range(edit.n_inputs(consumer))
                    if other != slot
                ]
                for control in [*edit.controls(consumer), *others]:
                    edit.add_control(twin[0], control)
                return twin
        self._twins[tensor, move] = twin
        return twin

    def _remake(self, tensor: Tensor, move: Move) -> Tensor | None:
        """The tensor in the new layout, if its producer can give that at no cost."""
        edit, (node, _) = self._edit, tensor
        if (
            (value := edit.constant(tensor)) is not None
            and value.nbytes <= MAX_COPIED_BYTES
            and value.ndim <= move.rank
        ):
            return self._constant_like(tensor, np.array(value, ndmin=move.rank).transpose(move.permutation).copy())
        if is_transpose(edit, node, move.back):
            source, (permutation, _) = edit.inputs(node)
            if not edit.controls(node) and not edit.controls(permutation):
                return source
            identity = self._twin_of(node, edit.catalog.kind("Identity", T=edit.dtype(tensor)), [source])
            for control in edit.controls(permutation):
                edit.add_control(identity, control)
            return identity, 0
        if edit.producer(tensor, {"Reshape"}) is not None:
            source, old_target = edit.inputs(node)
            sizes, target = edit.constant(old_target), move.as_reshape(edit.shape(tensor))
            if sizes is not None and target is not None:
                inputs = [source, self._constant_like(old_target, np.array(target, sizes.dtype))]
                return self._twin_of(node, edit.kind(node), inputs), 0
        return None

    def _add_move(self, consumer: int, slot: int, move: Move) -> Tensor:
        edit = self._edit
        tensor, dtype = edit.input(consumer, slot), edit.kind(consumer).input_types[slot]
        shape = edit.shape(tensor)
        shape = None if shape is None or len(shape) > move.rank else shape
        if shape is not None and len(shape) < move.rank and move.as_reshape(shape) is None:
            padded = self._stub(tensor, dtype, consumer, "/expanded")
            self._become(padded, "Reshape", tensor, dtype, reshape_target(move.padded(shape)) or [])
            tensor = padded, 0
        node = self._stub(tensor, dtype, consumer, f"/input_{slot}")
        self._become_move(node, tensor, dtype, shape, move)
        return node, 0

    def _with_rows_moved(self, consumer: int, slot: int, move: Move) -> Tensor:
        edit = self._edit
        tensor, dtype = edit.input(consumer, slot), edit.kind(consumer).input_types[slot]
        if (rows := edit.constant(tensor)) is not None and rows.shape[:1] == (move.rank,):
            return self._constant_like(tensor, rows[move.permutation])
        node = self._stub(tensor, dtype, consumer, f"/input_{slot}")
        self._become(node, "Gather", tensor, dtype, move.permutation)
        return node, 0

    def _twin_of(self, node: int, kind: Kind, inputs: list[Tensor]) -> int:
        """It waits for what the node does, and so has its loop frame and its deadness."""
        twin = self._edit.add(self._suffix, kind, inputs, node)
        for control in self._edit.controls(node):
            self._edit.add_control(twin, control)
        return twin

    def _constant_like(self, constant: Tensor, value: Array) -> Tensor:
        return self._twin_of(constant[0], self._edit.catalog.constant(value), []), 0

    def _stub(self, tensor: Tensor, dtype: int, beside: int, suffix: str) -> int:
        """A new node for `_become`."""
        return self._edit.add_op(suffix, "Identity", [tensor], beside, T=dtype)[0]

    def _become_move(self, node: int, tensor: Tensor, dtype: int, shape: Shape, move: Move) -> None:
        target = move.as_reshape(shape)
        self._become(node, "Reshape" if target else "Transpose", tensor, dtype, target or move.permutation)

    def _become(self, node: int, op: str, tensor: Tensor, dtype: int, vector: list[int]) -> None:
        """Make the node `op(tensor, vector)`."""
        edit = self._edit
        kind = edit.catalog.kind(op, **dict(zip(_TYPE_ATTRS[op], (dtype, dtypes.INT32), strict=True)))
        edit.rewrite(node, kind, [tensor])  # first, since the constant takes the loop frame of this input
        edit.rewrite(node, kind, [tensor, ordering.add_constant(edit, "/axes", np.array(vector, np.int32), node)])
