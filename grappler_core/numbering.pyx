"""Value numbering: finds the nodes that compute what an earlier one does, and merges them."""

cimport cython
from libc.stdint cimport int32_t, int64_t, uint32_t
from libcpp.algorithm cimport sort, unique
from libcpp.unordered_map cimport unordered_map
from libcpp.unordered_set cimport unordered_set
from libcpp.vector cimport vector

from grappler_core.builder cimport Builder, add_input, add_node
from grappler_core.catalog cimport Payload
from grappler_core.flags cimport (
    COMMUTATIVE, DIRECT_CALL, EFFECT, FED, FETCHABLE, FRAME_EDGE, INTACT, MERGE, NAMED, NAMES_FUNCTION, OPAQUE, PURE,
    READS, REF_OUTPUT,
)
from grappler_core.graph cimport Graph, first_control
from grappler_core.table cimport Arena, Table
from grappler_core.types cimport edge_t, flags_t, node_t, span_of

import numpy as np

from grappler_core.queries import spans_devices


@cython.final
cdef class _Numberer:
    cdef Graph graph
    cdef node_t[::1] leaders
    cdef const int32_t[::1] zones
    cdef unordered_map[int32_t, int32_t] equal_kinds
    cdef unordered_set[int32_t] ordered_kinds
    cdef bint placement_matters
    cdef Table table
    cdef vector[node_t] first_by_key
    cdef vector[int64_t] key

    cdef int run(self) except -1 nogil:
        cdef node_t node
        cdef size_t number
        self.table.reserve(self.graph.n_nodes)
        for node in range(self.graph.n_nodes):
            self.leaders[node] = node
            if not self._may_merge(node):
                continue
            self._describe(node)
            number = self.table.intern(span_of(self.key.data(), self.key.size() * sizeof(int64_t)))
            if number == self.first_by_key.size():
                self.first_by_key.push_back(node)
            self.leaders[node] = self.first_by_key[number]
        return 0

    cdef inline bint _may_merge(self, node_t node) noexcept nogil:
        cdef flags_t flags = self.graph.node_flags[node]
        cdef edge_t edge
        if flags & (FRAME_EDGE | NAMED | FED | OPAQUE):
            return False
        if flags & MERGE:
            for edge in range(self.graph.indptr[node], self.graph.indptr[node + 1]):
                if self.graph.node_flags[self.graph.producers[edge]] & FRAME_EDGE:  # it may head a loop
                    return False
        # Two reads that wait for the same nodes may run at the same moment, so no write is sure to come between them.
        return flags & PURE or flags & (READS | EFFECT | REF_OUTPUT | NAMES_FUNCTION | DIRECT_CALL) == READS

    cdef int _describe(self, node_t node) except -1 nogil:
        cdef Payload* payload = &self.graph.catalog.payloads[self.graph.payloads[node]]
        cdef edge_t edge
        cdef size_t n_data = first_control(self.graph, node) - self.graph.indptr[node]
        cdef int32_t kind = self.equal_kinds[payload.kind] if self.equal_kinds.count(payload.kind) else payload.kind
        cdef uint32_t colocation = payload.colocation if self.placement_matters else 0
        self.key.clear()
        self.key.push_back(<int64_t> kind << 32 | payload.device)
        self.key.push_back(<int64_t> self.zones[node] << 32 | colocation)
        for edge in range(self.graph.indptr[node], self.graph.indptr[node + 1]):
            self.key.push_back(<int64_t> self.leaders[self.graph.producers[edge]] << 32 | self.graph.ports[edge] + 1)
        # Swapping two operands is exact; reordering three would regroup a sum.
        if n_data == 2 and self.graph.node_flags[node] & COMMUTATIVE and not self.ordered_kinds.count(kind):
            sort(self.key.begin() + 2, self.key.begin() + 4)
        if self.key.size() > n_data + 3:
            sort(self.key.begin() + 2 + n_data, self.key.end())
            self.key.erase(unique(self.key.begin() + 2 + n_data, self.key.end()), self.key.end())
        return 0


def number_values(Graph graph not None, dict equal_kinds, set ordered_kinds, const int32_t[::1] zones not None):
    """For each node the first that computes the same, maybe itself. O(nodes + edges).

    `equal_kinds` maps a kind's id to that of another with the same value; `ordered_kinds` do not commute
    after all. Colocation tells nodes apart only in a graph that has more than one device. Nodes in
    different `zones` count as different.
    """
    if zones.shape[0] != graph.n_nodes:
        raise ValueError(f"{zones.shape[0]} zones for {graph.n_nodes} nodes")
    leaders = np.empty(graph.n_nodes, np.int32)
    cdef _Numberer numberer = _Numberer()
    numberer.graph, numberer.leaders, numberer.table = graph, leaders, Table(Arena())
    numberer.placement_matters = spans_devices(graph)
    numberer.equal_kinds, numberer.ordered_kinds, numberer.zones = equal_kinds, ordered_kinds, zones
    with nogil:
        numberer.run()
    return leaders


def merge_nodes(Graph graph not None, const node_t[::1] leaders not None):
    """The graph with each node's consumers moved to its leader; itself if that changes nothing."""
    cdef Builder builder = Builder()
    cdef node_t node, producer
    cdef edge_t edge
    cdef flags_t flags
    cdef bint changed = False
    if leaders.shape[0] != graph.n_nodes:
        raise ValueError(f"{leaders.shape[0]} leaders for {graph.n_nodes} nodes")
    for node in range(graph.n_nodes):
        changed |= graph.check(leaders[node]) != node
    if not changed:
        return graph
    changed = False
    with nogil:
        builder.derive(graph.n_nodes, graph.producers.shape[0])
        for node in range(graph.n_nodes):
            flags = graph.node_flags[node]
            if leaders[node] != node and not flags & FETCHABLE:
                changed = True
                continue
            for edge in range(graph.indptr[node], graph.indptr[node + 1]):
                if leaders[graph.producers[edge]] != graph.producers[edge]:
                    flags &= ~INTACT
                    changed = True
            add_node(builder, node, graph.name_ids[node], graph.payloads[node], flags)
            for edge in range(graph.indptr[node], graph.indptr[node + 1]):
                producer = leaders[graph.producers[edge]]
                add_input(builder, producer, graph.ports[edge], graph.node_flags[producer])
    return builder.build(graph.catalog, graph.names, graph.root_mask) if changed else graph
