"""The GraphDef that the transforms work on, with its inputs and outputs."""

import copy
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from itertools import chain

from grappler import ir
from grappler.api.editable import load
from grappler.errors import InputError
from grappler.graph.names import node_name, suggest
from grappler.schema.messages import Message

_COLOCATION_PREFIX = b"loc:@"


@dataclass
class Draft:
    graph_def: Message
    inputs: list[str]
    outputs: list[str]

    def copy(self) -> "Draft":
        return copy.deepcopy(self)

    def nodes(self) -> dict[str, Message]:
        """Those of the top graph, by name."""
        return {node.name: node for node in self.graph_def.node}

    def all_nodes(self) -> Iterator[Message]:
        """With those in the bodies of functions."""
        return chain(self.graph_def.node, *(function.node_def for function in self.graph_def.library.function))

    def ends(self) -> set[str]:
        """The nodes of the inputs and outputs. InputError if the graph lacks one."""
        nodes = self.nodes()
        for role, names in (("input", self.inputs), ("output", self.outputs)):
            for name in names:
                if node_name(name) not in nodes:
                    raise InputError(f"unknown {role} {name!r}{suggest(node_name(name), nodes)}")
        return set(map(node_name, self.inputs + self.outputs))

    def unread(self) -> list[str]:
        """The nodes that no other reads or waits for."""
        read = {node_name(name) for node in self.graph_def.node for name in node.input}
        return [node.name for node in self.graph_def.node if node.name not in read]

    def view(self) -> ir.Graph:
        """For types, shapes and the order of execution."""
        return load(self.graph_def).graph

    def rename_ends(self, old: str, new: str) -> None:
        self.inputs, self.outputs = ([renamed(name, old, new) for name in side] for side in (self.inputs, self.outputs))

    def rename(self, old: str, new: str) -> None:
        for node in self.graph_def.node:
            if node.name == old:
                node.name = new
            node.input[:] = [renamed(name, old, new) for name in node.input]
        self._follow_colocation({old: new})
        self.rename_ends(old, new)

    def keep_needed(self, roots: Iterable[str]) -> None:
        """Drop all but these nodes and what they need."""
        nodes, pending = self.nodes(), list(map(node_name, roots))
        needed = set[str]()
        for name in pending:
            if name in nodes and name not in needed:
                needed.add(name)
                pending += map(node_name, nodes[name].input)
        self.drop(nodes.keys() - needed)

    def drop(self, names: set[str]) -> None:
        nodes = self.graph_def.node
        nodes.sort(key=lambda node: node.name in names)  # moves no weights, as building a new list would
        del nodes[sum(node.name not in names for node in nodes) :]
        self._follow_colocation(dict.fromkeys(names))

    def _follow_colocation(self, heirs: Mapping[str, str | None]) -> None:
        """TensorFlow refuses a node that is colocated with one which is gone."""
        by_entry = {_entry(old): new and _entry(new) for old, new in heirs.items()}
        for node in self.graph_def.node:
            if "_class" in node.attr:
                entries = node.attr["_class"].list.s
                entries[:] = [heir for entry in entries if (heir := by_entry.get(entry, entry))]
                if not entries:
                    del node.attr["_class"]


def _entry(name: str) -> bytes:
    return _COLOCATION_PREFIX + name.encode()


def renamed(reference: str, old: str, new: str) -> str:
    """`node`, `node:port` or `^node`, after the node `old` has become `new`."""
    return reference.replace(old, new, 1) if node_name(reference) == old else reference


def is_control(reference: str) -> bool:
    return reference.startswith("^")


def set_inputs(node: Message, references: Sequence[str]) -> None:
    """With the control inputs last, and each of them once."""
    data = [name for name in references if not is_control(name)]
    node.input[:] = [*data, *dict.fromkeys(filter(is_control, references))]
