"""A graph as users read it. A node or a tensor is a view that is made on demand, and decodes only what is asked."""

from collections.abc import Callable, Collection, Iterable, Iterator, Mapping
from types import MappingProxyType
from typing import Any

import numpy as np

from grappler.errors import InputError
from grappler.graph import core
from grappler.graph.catalog import ARGUMENT_OP, CONTROL_RESULT_OP, RESULT_OP
from grappler.graph.names import find_tensor, suggest
from grappler.ops.facts import Shape
from grappler.rewrite.expressions import Expression, Op
from grappler.rewrite.values import DType, PlainShape, plain_shape, read_only, shown_attribute
from grappler.schema.dtypes import Array
from grappler_core import queries
from grappler_core.caching import cached_property
from grappler_core.flags import NEXT_ITERATION
from grappler_core.prune import close_fanin

_SHOWN_OPS = {ARGUMENT_OP: "_Arg", RESULT_OP: "_Retval", CONTROL_RESULT_OP: "_ControlRetval"}


class UnknownNode(InputError, KeyError):
    __str__ = InputError.__str__  # a KeyError would quote it


class Source:
    """What views read: a graph, or an edit in progress."""

    def __init__(self, nodes: core.Graph | core.Edit, linked: Callable[[], core.Edit]) -> None:
        self.nodes = nodes
        self._linked = linked

    @cached_property
    def edit(self) -> core.Edit:
        """For consumers and shapes, which take a sweep over the graph."""
        return self._linked()

    def op(self, node: int) -> str:
        return _SHOWN_OPS.get(op := self.nodes.op(node), op)

    def inputs(self, node: int) -> list[core.Tensor]:
        return self.nodes.inputs(node)

    def __eq__(self, other: object) -> bool:
        """An edit of a function gives the other graphs new sources, for their shapes. Their views still hold."""
        return isinstance(other, Source) and self.nodes is other.nodes


class Node:
    __slots__ = ("_source", "index")

    def __init__(self, source: Source, index: int) -> None:
        self._source = source
        self.index = index  # its place in the graph's arrays

    @property
    def name(self) -> str:
        return self._source.nodes.name(self.index)

    @property
    def op(self) -> str:
        return self._source.op(self.index)

    @property
    def device(self) -> str:
        return self._source.nodes.device(self.index)

    @property
    def attrs(self) -> Mapping[str, Any]:
        """With the op's defaults filled in. A string is bytes, and a list is a tuple."""
        kind = self._source.nodes.kind(self.index)
        return MappingProxyType({name: shown_attribute(kind, name) for name in kind.attrs})

    @property
    def inputs(self) -> list["Tensor"]:
        return [Tensor(self._source, *tensor) for tensor in self._source.inputs(self.index)]

    @property
    def control_inputs(self) -> list["Node"]:
        return [Node(self._source, node) for node in self._source.nodes.controls(self.index)]

    @property
    def outputs(self) -> list["Tensor"]:
        """Of an unknown op: as many as are read, and at least one."""
        kind = self._source.nodes.kind(self.index)
        if kind.n_inputs is None:
            n_outputs = max([port + 1 for _, _, port in self._source.edit.consumers(self.index)], default=1)
        else:
            n_outputs = len(kind.output_types)
        return [Tensor(self._source, self.index, port) for port in range(n_outputs)]

    def __eq__(self, other: object) -> bool:
        return isinstance(other, Node) and (self._source, self.index) == (other._source, other.index)

    def __hash__(self) -> int:
        return self.index

    def __repr__(self) -> str:
        return f"<Node {self.name!r} ({self.op!r})>"


class Tensor(Expression):
    """An output of a node. It is an expression too: `tensor * 2` describes a new node."""

    __slots__ = ("_id", "_source")

    def __init__(self, source: Source, node: int, port: int) -> None:
        self._source, self._id = source, (node, port)

    @property
    def node(self) -> Node:
        return Node(self._source, self._id[0])

    @property
    def port(self) -> int:
        return self._id[1]

    @property
    def name(self) -> str:
        return f"{self.node.name}:{self.port}"

    @property
    def dtype(self) -> DType | None:
        """None if neither its own op nor that of a consumer is known."""
        if not (dtype := self._source.nodes.dtype(self._id)):
            edit = self._source.edit
            uses = [(edit.kind(node), slot) for node, slot, port in edit.consumers(self._id[0]) if port == self.port]
            dtype = next((kind.input_types[slot] for kind, slot in uses if slot < len(kind.input_types)), 0)
        return DType(dtype) if dtype else None

    @property
    def _symbolic_shape(self) -> Shape:
        return self._source.edit.fact(self._id).shape

    @property
    def shape(self) -> PlainShape:
        """None stands for an unknown size, or in place of the tuple for an unknown rank."""
        return plain_shape(self._symbolic_shape)

    @property
    def value(self) -> Array | None:
        """That of a constant that is not fed, read-only."""
        nodes, (node, port) = self._source.nodes, self._id
        return read_only(nodes.kind(node).value) if port == 0 and nodes.is_constant(node) else None

    @property
    def consumers(self) -> list[Node]:
        """In the graph's order, each once."""
        readers = {node for node, _, port in self._source.edit.consumers(self._id[0]) if port == self.port}
        return [Node(self._source, node) for node in sorted(readers)]

    def __eq__(self, other: object) -> bool:
        return isinstance(other, Tensor) and (self._source, self._id) == (other._source, other._id)

    def __hash__(self) -> int:
        return hash(self._id)

    def __repr__(self) -> str:
        return f"<Tensor {self.name!r} {self.dtype} {self.shape}>"


def is_private(tensor: Tensor) -> bool:
    """Whether its node goes when its one reader does. `consumers` does not tell of fetches and control edges."""
    return tensor._source.edit.is_private(tensor._id[0])


def n_reads(node: Node) -> int:
    """Of all its outputs together. Unlike `consumers`, it takes no longer if they are many."""
    return node._source.edit.n_consumers(node.index)


class Graph:
    """It never changes: an edit makes a new one. Producers come before their consumers, but in a TF1 loop."""

    def __init__(self, graph: core.Graph, analyze: Callable[[core.Graph], core.Facts]) -> None:
        self._graph = graph
        self._source = Source(graph, lambda: core.Edit(graph, analyze))

    def nodes(self, op: str | Op | Collection[str | Op] | None = None) -> list[Node]:
        """All, or those of this op or of any of these."""
        if op is None:
            return list(self)
        ops = [op] if isinstance(op, str | Op) else op
        shown = {name for each in ops for name in (each.names if isinstance(each, Op) else [each])}
        own = shown | {name for name, shown_name in _SHOWN_OPS.items() if shown_name in shown}
        return [Node(self._source, index) for index in self._graph.with_ops(own)]

    def __len__(self) -> int:
        return self._graph.n_nodes

    def __iter__(self) -> Iterator[Node]:
        return (Node(self._source, index) for index in range(len(self)))

    def __contains__(self, name: object) -> bool:
        if isinstance(name, Node):
            return name._source == self._source
        return isinstance(name, str) and self._graph.find(name) is not None

    def __getitem__(self, name: str | int) -> Node:
        """By its name or its index."""
        if isinstance(name, int | np.integer):
            return Node(self._source, range(len(self))[name])
        if not isinstance(name, str):
            raise UnknownNode(f"a node is looked up by its name or its index, not by {name!r}")
        if (index := self._graph.find(name)) is None:
            if (parts := name.rpartition(":"))[0] in self and parts[2].isdecimal():
                raise UnknownNode(f"{name!r} is a tensor; write graph[{parts[0]!r}].outputs[{parts[2]}]")
            raise UnknownNode(f"unknown node {name!r}{suggest(name, map(self._graph.name, range(len(self))))}")
        return Node(self._source, index)

    def fanin(self, nodes: Iterable[str | Node | Tensor]) -> Array:
        """For each index, whether that node is one of these or is needed to run them."""
        return close_fanin(self._graph, roots=self._indices(nodes)) > 0

    def fanout(self, nodes: Iterable[str | Node | Tensor]) -> Array:
        """For each index, whether that node is one of these or needs one of them to run."""
        starts = self._indices(nodes)
        while True:  # a sweep does not follow a loop's back edges, so start again from those that it reached
            reached = np.frombuffer(queries.downstream_of(self._graph, starts), bool)
            if not (back_edges := {node for node in self._graph.having(NEXT_ITERATION) if reached[node]} - {*starts}):
                return reached
            starts += back_edges

    @property
    def csr(self) -> tuple[Array, Array, Array]:
        """(indptr, producers, ports): node i reads producers[indptr[i]:indptr[i + 1]]. Port -1 is a control input."""
        columns = self._graph.indptr, self._graph.producers, self._graph.ports
        indptr, producers, ports = (np.asarray(memoryview(column).toreadonly()) for column in columns)
        return indptr, producers, ports

    def _indices(self, nodes: Iterable[str | Node | Tensor]) -> list[int]:
        return [self._index(node) for node in ([nodes] if isinstance(nodes, str | Node | Tensor) else nodes)]

    def _index(self, node: str | Node | Tensor) -> int:
        if isinstance(node, str):
            return find_tensor(self._graph, node, "node")[0]
        if not isinstance(node, Node | Tensor):
            raise InputError(f"a node is given as a name or a Node, not as {node!r}")
        if node._source != self._source:
            raise InputError(f"{node.name!r} is of another graph, or of this one before an edit")
        return node.index if isinstance(node, Node) else node.node.index

    def __repr__(self) -> str:
        return f"<Graph of {len(self):,} nodes>"
