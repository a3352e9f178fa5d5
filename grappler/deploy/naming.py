"""Names a frozen model's inputs and outputs after its signature's keys, since one file has no signature."""

import re
from collections.abc import Iterable

from grappler.graph.edit import Edit
from grappler.graph.names import node_name, split_name
from grappler.graph.traits import INPUTS
from grappler.metagraph import signatures
from grappler.schema.messages import Message
from grappler_core.flags import PRESERVED, PURE
from grappler_core.graph import Graph


def name_after_keys(meta_graph: Message, graph: Graph, fixed_names: Iterable[str]) -> Graph:
    """By the first signature. A node whose name is wanted makes way, unless it holds state or is named elsewhere."""
    keys = signatures.serving_keys(meta_graph)
    if not keys:
        return graph
    edit, signature, fixed = Edit(graph), meta_graph.signature_def[keys[0]], set(map(node_name, fixed_names))
    claimed: set[str] = set()

    def claim(key: str, node: int) -> None:
        name = stem = re.sub(r"^[^A-Za-z0-9.]+|[^A-Za-z0-9_./-]", "_", key).lstrip("_") or "tensor"
        while name in claimed or not can_take(name, node):
            name = f"{stem}_{len(claimed)}" if name == stem else f"{name}_"
        if (holder := graph.find(name)) is not None and holder != node and edit.name(holder) == name:
            edit.rename(holder, edit.name(edit.create(f"{name}_node", edit.store.kind("NoOp"), [])))
        edit.rename(node, name)
        claimed.add(name)

    def can_take(name: str, node: int) -> bool:
        holder = graph.find(name)
        return holder in (None, node) or (
            name not in fixed and bool(graph.flags(holder) & PURE or graph.op(holder) in INPUTS)
        )

    for key, tensor in signatures.tensors_of(signature.inputs).items():
        node = graph.find(node_name(tensor))
        if (
            node is not None
            and graph.op(node) in INPUTS
            and edit.name(node) not in claimed
            and graph.name(node) not in fixed
        ):
            claim(key, node)
    outputs = {}
    for key, tensor in signatures.tensors_of(signature.outputs).items():
        node, port = graph.find(node_name(tensor)), split_name(tensor)[1]
        if node is not None and (dtype := edit.dtype((node, port))):
            outputs[key] = edit.add("/output", edit.store.kind("Identity", T=dtype), [(node, port)], node)
            edit.set_roles(outputs[key], PRESERVED)
            claim(key, outputs[key])

    def current(_key: str, tensor: str) -> str:
        node = graph.find(node_name(tensor))
        return (
            tensor
            if node is None or edit.name(node) == graph.name(node)
            else f"{edit.name(node)}:{split_name(tensor)[1]}"
        )

    for key in keys:
        signatures.rename_tensors(meta_graph.signature_def[key].inputs, current)
        signatures.rename_tensors(meta_graph.signature_def[key].outputs, current)
    signatures.rename_tensors(
        signature.outputs, lambda key, old: f"{edit.name(outputs[key])}:0" if key in outputs else old
    )
    return edit.commit()
