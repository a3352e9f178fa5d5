"""Transforms that change a field of each node and no edge. They reach into the bodies of functions."""

from collections.abc import Iterator

from grappler.graph_transforms.draft import Draft
from grappler.schema.messages import Message
from grappler.schema.ops import registered_ops

_ANY_OP = "*"


def add_default_attributes(draft: Draft) -> None:
    op_defs = registered_ops() | {each.signature.name: each.signature for each in draft.graph_def.library.function}
    for node in draft.all_nodes():
        for attr in op_defs[node.op].attr if node.op in op_defs else ():
            if attr.HasField("default_value") and attr.name not in node.attr:
                node.attr[attr.name].CopyFrom(attr.default_value)


def remove_attribute(draft: Draft, attribute_name: str, op_name: str = _ANY_OP) -> None:
    for node in _having(draft, attribute_name, op_name):
        del node.attr[attribute_name]


def rename_attribute(draft: Draft, old_attribute_name: str, new_attribute_name: str, op_name: str = _ANY_OP) -> None:
    if new_attribute_name != old_attribute_name:
        for node in _having(draft, old_attribute_name, op_name):
            node.attr[new_attribute_name].CopyFrom(node.attr[old_attribute_name])
            del node.attr[old_attribute_name]


def _having(draft: Draft, attribute: str, op: str) -> Iterator[Message]:
    return (node for node in draft.all_nodes() if op in (_ANY_OP, node.op) and attribute in node.attr)


def remove_device(draft: Draft) -> None:
    set_device(draft, "")


def set_device(draft: Draft, device: str, if_default: bool = False) -> None:
    for node in draft.all_nodes():
        if not (if_default and node.device):
            node.device = device


def rename_op(draft: Draft, old_op_name: str, new_op_name: str) -> None:
    for function in draft.graph_def.library.function:
        _rename_outputs(function, old_op_name, new_op_name)
    for node in draft.all_nodes():
        if node.op == old_op_name:
            node.op = new_op_name


def _rename_outputs(function: Message, old_op: str, new_op: str) -> None:
    """A body reads `node:output:index`, and the new op may call its outputs otherwise."""
    ops = registered_ops()
    if old_op not in ops or new_op not in ops:
        return
    outputs = {old.name: new.name for old, new in zip(ops[old_op].output_arg, ops[new_op].output_arg, strict=False)}
    producers = {node.name for node in function.node_def if node.op == old_op}

    def updated(reference: str) -> str:
        node, *rest = reference.split(":")
        return ":".join([node, outputs.get(rest[0], rest[0]), *rest[1:]]) if rest and node in producers else reference

    for node in function.node_def:
        node.input[:] = list(map(updated, node.input))
    function.ret.update({result: updated(reference) for result, reference in function.ret.items()})
