"""Names a frozen model's inputs and outputs after its signatures' keys, since one file has no signature."""

import re
from collections import Counter
from collections.abc import Iterable

from grappler.graph.core import Edit, Graph
from grappler.graph.names import node_name, split_name
from grappler.ops.traits import INPUTS, PLACEHOLDERS
from grappler.program import signatures
from grappler.schema.messages import Message
from grappler_core.flags import NAMED, PURE


def name_after_keys(meta_graph: Message, graph: Graph, fixed_names: Iterable[str]) -> Graph:
    """The first signature's keys become names; those of another start with that signature's own."""
    namer = _Namer(graph, set(map(node_name, fixed_names)))
    by_key = {key: meta_graph.signature_def[key] for key in signatures.serving_keys(meta_graph)}
    namer.share_inputs(list(by_key.values()))
    prefixes = {key: f"{key}/" if position else "" for position, key in enumerate(by_key)}
    for key, signature in by_key.items():
        namer.name_inputs(signature, prefixes[key])
    outputs = {key: namer.name_outputs(signature, prefixes[key]) for key, signature in by_key.items()}
    for key, signature in by_key.items():
        for infos, new in ((signature.inputs, {}), (signature.outputs, outputs[key])):
            current = {label: namer.current_name(name) for label, name in signatures.tensors_of(infos).items()}
            signatures.set_tensors(infos, current | new)
    return namer.edit.commit()


def node_name_for(key: str) -> str:
    """The nearest name that a node may have."""
    return re.sub(r"[^A-Za-z0-9_./-]", "_", key).lstrip("_/-") or "tensor"


def displaced_name(name: str) -> str:
    """That of a node which made way for a key."""
    return f"{name}_node"


class _Namer:
    def __init__(self, graph: Graph, fixed: set[str]) -> None:
        self.edit, self._graph = Edit(graph), graph
        self._fixed = fixed  # named by an option, an init op or an asset
        self._claimed: set[str] = set()
        self._shared: dict[int, int] = {}

    def _inputs(self, signature: Message) -> dict[str, int]:
        found = {
            key: self._graph.find(node_name(name)) for key, name in signatures.tensors_of(signature.inputs).items()
        }
        nodes = {key: self._shared.get(node, node) for key, node in found.items() if node is not None}
        return {
            key: node
            for key, node in nodes.items()
            if self._graph.op(node) in INPUTS and self._graph.name(node) not in self._fixed
        }

    def share_inputs(self, all_signatures: list[Message]) -> None:
        """Equal inputs of different signatures become one, so that what follows merges.

        Keras 3 exports each model twice, under two keys.
        """
        graph, inputs = self._graph, list(map(self._inputs, all_signatures))
        n_uses = Counter(node for nodes in inputs for node in nodes.values())
        first: dict[tuple[object, ...], int] = {}
        for nodes in inputs:
            for key, node in nodes.items():
                if graph.op(node) not in PLACEHOLDERS or n_uses[node] > 1:
                    continue
                if (other := first.setdefault((key, graph.kind(node), graph.device(node)), node)) != node:
                    self._shared[node] = other
                    self.edit.redirect(node, {0: (other, 0)})

    def name_inputs(self, signature: Message, prefix: str) -> None:
        for key, node in self._inputs(signature).items():
            if self.edit.name(node) not in self._claimed:
                self._claim(prefix + key, node)

    def name_outputs(self, signature: Message, prefix: str) -> dict[str, str]:
        """Each gets an Identity of that name. Returns those tensors, by key."""
        edit, tensors = self.edit, {}
        for key, name in signatures.tensors_of(signature.outputs).items():
            node, port = self._graph.find(node_name(name)), split_name(name)[1]
            if node is not None and (dtype := edit.dtype((node, port))):
                output, _ = edit.add_op("/output", "Identity", [(self._shared.get(node, node), port)], node, T=dtype)
                edit.set_roles(output, NAMED)
                self._claim(prefix + key, output)
                tensors[key] = f"{edit.name(output)}:0"
        return tensors

    def current_name(self, tensor: str) -> str:
        node = self._graph.find(node_name(tensor))
        return tensor if node is None else f"{self.edit.name(self._shared.get(node, node))}:{split_name(tensor)[1]}"

    def _claim(self, key: str, node: int) -> None:
        edit = self.edit
        name = stem = node_name_for(key)
        while not self._is_available(name, node):
            name = f"{stem}_{len(self._claimed)}" if name == stem else f"{name}_"
        if (holder := self._graph.find(name)) is not None and holder != node and edit.name(holder) == name:
            spare = edit.create(
                displaced_name(name), edit.catalog.kind("NoOp"), []
            )  # unread, so it only lends its name
            edit.rename(holder, edit.name(spare))
        edit.rename(node, name)
        self._claimed.add(name)

    def _is_available(self, name: str, node: int) -> bool:
        """A node that has the name makes way, unless it holds state under it or is known by it."""
        if name in self._claimed:
            return False
        if (holder := self._graph.find(name)) is None or holder == node:
            return True
        return name not in self._fixed and bool(self._graph.has(holder, PURE) or self._graph.op(holder) in INPUTS)
