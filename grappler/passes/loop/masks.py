"""Removes a dropout whose rate is zero. Its mask is then a choice whose outcome is known.

A uniform draw is a multiple of its type's epsilon in [0, 1). So 1 + u needs no rounding, and floor(1 + u) is 1.
"""

import numpy as np

from grappler.functions.body import Scope
from grappler.graph.core import Edit, Graph
from grappler.ops.groups import ADDS, DIVISIONS
from grappler.program import noise
from grappler.program.activations import CARRIERS, SELECTS, Activation, Value
from grappler.rewrite.context import Context
from grappler.schema import dtypes
from grappler_core import ordering
from grappler_core.flags import REF_OUTPUT

# By the op and the draw's slot: the other operand with which it holds for every draw. `u > 0` fails for a draw of 0.
_CERTAIN = {("GreaterEqual", 0): 0, ("LessEqual", 1): 0, ("Less", 0): 1, ("LessEqual", 0): 1, ("Greater", 1): 1}


def drop_idle_masks(graph: Graph, context: Context) -> Graph:
    activation = Activation(context.module, Scope(context.scope.name, graph))
    draws = [Value(activation, node) for node in graph.with_ops(noise.UNIFORMS - {"StatefulUniform"})]
    idle = [(draw, mask) for draw in draws if draw.is_sound() and (mask := _certain_mask(draw))]
    if not idle:
        return graph
    edit = context.edit(graph)
    for draw, mask in idle:
        for node, slot in _uses(mask):
            if edit.is_rewritable(node.node) and _has_shape_of(edit, node, node.input(slot), draw):
                ordering.forward(edit, node.node, node.input(slot).tensor)
        stop_drawing(edit, draw, waits=True)
        context.trace.hits["drop_idle_mask"] += 1
        context.trace.changed(edit, draw.node, "draws nothing: its mask keeps every element")
    return edit.commit()


def stop_drawing(edit: Edit, draw: Value, waits: bool) -> None:
    """It gives zeros. With `waits`, it still runs after whatever made its seed."""
    slot, dtype = noise.shape_slot(draw), edit.dtype(draw.tensor)
    index_type = edit.kind(draw.node).input_types[slot]
    zero = ordering.add_constant(edit, "/zero", np.zeros((), dtypes.to_numpy(dtype)), draw.node)
    fill = edit.catalog.kind("Fill", T=dtype, **({} if index_type == dtypes.INT32 else {"index_type": index_type}))
    inputs = [edit.input(draw.node, slot), zero]
    if waits:
        ordering.replace(edit, draw.node, fill, inputs)
    else:
        edit.rewrite(draw.node, fill, inputs)


def _is_number(value: Value, number: float) -> bool:
    return (array := value.array) is not None and array.shape == () and bool(array == number)


def _sole_reader(value: Value) -> tuple[Value, int] | None:
    """None if the user can see the tensor on its way there."""
    edit = value.activation.links
    while not edit.is_root(value.node) and not edit.is_named(value.node) and edit.is_rewritable(value.node):
        consumers = edit.consumers(value.node)
        if len(consumers) != 1 or not (reader := Value(value.activation, consumers[0][0])).op:
            return None
        if reader.op not in CARRIERS:
            return reader, consumers[0][1]
        value = reader
    return None


def _certain_mask(draw: Value) -> Value | None:
    value = draw
    while (found := _sole_reader(value)) and len(found[0].inputs) == 2:
        value, slot = found
        other = value.input(1 - slot)
        if (value.op, slot) in _CERTAIN:
            return value if _is_number(other, _CERTAIN[value.op, slot]) else None
        if value.op in ADDS and _is_number(other, 1):
            return found[0] if (found := _sole_reader(value)) and found[0].op == "Floor" else None
        if not ((value.op == "Mul" and _is_number(other, 1)) or (value.op in ADDS and _is_number(other, 0))):
            return None
    return None


def _uses(mask: Value) -> list[tuple[Value, int]]:
    """The nodes that apply the mask, each with the slot of the operand that it keeps."""
    readers = mask.readers({"Cast"})
    return [
        (node, 1 - slot)
        for node, slot in readers
        if node.activation is mask.activation
        and ((node.op == "Mul" and node.attrs["T"] in dtypes.FLOATS) or (node.op in SELECTS and slot == 0))
    ]


def _has_shape_of(edit: Edit, node: Value, kept: Value, draw: Value) -> bool:
    """Whether the result has the shape of the operand that is kept, which a larger mask would broadcast."""
    if edit.has(kept.node, REF_OUTPUT) or ordering.may_change_later(edit, kept.tensor):
        return False
    shape = edit.shape(kept.tensor)
    if shape is not None and None not in shape and shape == edit.shape(node.tensor):
        return True
    if node.op == "SelectV2" and edit.shape(node.input(2).tensor) != ():
        return False
    if (kept.op == "Mul" or kept.op in DIVISIONS) and _is_number(kept.input(1), 1):
        kept = kept.input(0)
    asked = draw.input(0).origin()
    return asked.op == "Shape" and asked.input(0).origin() == kept.origin()
