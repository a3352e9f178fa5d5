"""The ways in which a loop uses its tensor lists. Converters know few of them."""

from grappler.ops.traits import WHILES, op_set
from grappler.rewrite.views import Node, Tensor
from grappler.schema import dtypes
from grappler.targets.loops.anatomy import Loop, reserved_length

READERS = op_set("TensorListGetItem TensorListStack TensorListGather TensorListLength TensorListConcatV2")


def lists_of(loop: Loop) -> list[int]:
    return [variable for variable, start in enumerate(loop.starts) if start.dtype == dtypes.VARIANT]


def has_inner_lists(loop: Loop) -> bool:
    return any(start.dtype == dtypes.VARIANT for node in loop.graph.nodes(WHILES) for start in node.inputs)


def sole_write(loop: Loop, variable: int) -> Node | None:
    """The node by which each step sets one item of this list, if the loop changes it in no other way."""
    argument, write = loop.arguments[variable], loop.results[variable].node
    if write.op != "TensorListSetItem" or write.inputs[0] != argument:
        return None
    others = [node for node in (*argument.consumers, *write.outputs[0].consumers) if node != write]
    return write if sum(node.op not in READERS for node in others) == 1 else None  # the one is the body's result


def only_reads(loop: Loop, variable: int, readers: frozenset[str] = READERS) -> bool:
    others = [node for node in loop.arguments[variable].consumers if node.op not in readers]
    return loop.is_invariant(variable) and len(others) == 1


def is_only_read(items: Tensor, readers: frozenset[str] = READERS) -> bool:
    return not items._source.edit.is_named(items.node.index) and all(node.op in readers for node in items.consumers)


def may_grow(write: Node) -> bool:
    return write.op == "TensorListPushBack" or bool(write.attrs.get("resize_if_index_out_of_bounds"))


def gives_lengths(concat: Node) -> bool:
    """Whether the second output of a TensorListConcatV2 is wanted."""
    return bool(concat.outputs[1].consumers) or concat._source.edit.has_named_later_outputs(concat.index)


def append_in(loop: Loop, variable: int) -> Node | None:
    """The node by which each step appends to a list that starts empty, if nothing else in the loop touches it."""
    start, write = loop.starts[variable], loop.results[variable].node
    if loop.arguments[variable].consumers != [write] or len(loop.results[variable].consumers) > 1:
        return None
    if not may_grow(write) or (start.node.op != "EmptyTensorList" and reserved_length(start) != 0):
        return None
    return write if write.op == "TensorListPushBack" or loop.is_counter(write.inputs[1]) else None


def is_scanned(loop: Loop, variable: int) -> bool:
    """Whether the loop only picks rows of a tensor from it, or fills it in order for stacking. ONNX has no others."""
    start, items = loop.starts[variable], loop.node.outputs[variable]
    if start.node.op == "TensorListFromTensor":
        return not items.consumers and only_reads(loop, variable, op_set("TensorListGetItem"))
    write = sole_write(loop, variable)
    if write is None or start.node.op != "TensorListReserve" or not loop.is_counter(write.inputs[1]):
        return False
    if len(loop.arguments[variable].consumers) > 1 or len(write.outputs[0].consumers) > 1:
        return False
    length = reserved_length(start)
    is_filled = length is not None and (length == loop.n_steps or (length == 0 and may_grow(write)))
    return is_filled and is_only_read(items, op_set("TensorListStack"))


def has_fixed_length(loop: Loop, variable: int) -> bool:
    """And is used one item at a time, or stacked."""
    result = loop.results[variable].node
    users = [result, *loop.arguments[variable].consumers, *loop.node.outputs[variable].consumers]
    if loop.starts[variable].node.op in ("EmptyTensorList", "TensorListScatterV2", "TensorListScatterIntoExistingList"):
        return False
    return not any(may_grow(node) or node.op in ("TensorListGather", "TensorListConcatV2") for node in users)
