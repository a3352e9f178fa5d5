"""A graph as numpy columns, for questions about all of its nodes at once."""

from collections.abc import Callable, Container, Iterable
from typing import Any, TypeAlias

import numpy as np
from numpy.typing import NDArray

from grappler.graph.core import Graph
from grappler.graph.kinds import Kind
from grappler_core import queries
from grappler_core.caching import cached_property

Mask: TypeAlias = NDArray[np.bool_]  # a set of nodes, or of edges


class Columns:
    """Edge i goes from port `ports[i]` of `producers[i]` to input `slots[i]` of `consumers[i]`."""

    def __init__(self, graph: Graph) -> None:
        self.graph = graph
        self._op_names, self._op_ids = queries.op_ids(graph)
        self._ops = graph.count_ops().keys()
        self.indptr = np.asarray(graph.indptr)
        self.producers, self.ports = np.asarray(graph.producers), np.asarray(graph.ports)
        self.consumers = np.repeat(np.arange(graph.n_nodes), np.diff(self.indptr))

    @cached_property
    def slots(self) -> NDArray[np.int64]:
        slots: NDArray[np.int64] = np.arange(len(self.consumers)) - self.indptr[self.consumers]
        return slots

    @cached_property
    def _kind_ids(self) -> NDArray[np.int64]:
        return queries.kind_ids(self.graph)

    def mask(self, nodes: Iterable[int] = ()) -> Mask:
        mask = np.zeros(self.graph.n_nodes, bool)
        mask[list(nodes)] = True
        return mask

    def with_ops(self, ops: Container[str]) -> Mask:
        return self.where_op(ops.__contains__)

    def where_op(self, test: Callable[[str], Any]) -> Mask:
        if not (ops := set(filter(test, self._ops))):
            return self.mask()
        return np.array([op in ops for op in self._op_names]).take(self._op_ids)

    def having(self, flags: int) -> Mask:
        mask: Mask = np.asarray(self.graph.node_flags) & flags != 0
        return mask

    def by_kind(self, among: Mask, value_of: Callable[[Kind], Any], dtype: type = bool) -> NDArray[Any]:
        """A value for each of these nodes and zero for the others. `value_of` is called once for each kind."""
        values: NDArray[Any] = np.zeros(self.graph.n_nodes, dtype)
        if not (nodes := np.flatnonzero(among)).size:
            return values
        _, firsts, groups = np.unique(self._kind_ids[nodes], return_index=True, return_inverse=True)
        values[nodes] = np.array([value_of(self.graph.kind(node)) for node in nodes[firsts].tolist()], dtype)[groups]
        return values

    def inputs_at(self, slot: int, of: Mask) -> tuple[NDArray[np.int64], NDArray[np.int32]]:
        """Those of these nodes that have such an input, and its producer for each."""
        nodes = np.flatnonzero(of)
        nodes = nodes[self.indptr[nodes] + slot < self.indptr[nodes + 1]]
        return nodes, self.producers[self.indptr[nodes] + slot]
