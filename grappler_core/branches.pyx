"""Tells the branches of TF1's conds apart, as the importers do that rebuild an If from Switches and Merges."""

cimport cython
from libc.stdint cimport int32_t
from libcpp.vector cimport vector

from grappler_core.flags cimport ALIASES, FRAME_EDGE, MERGE, NEXT_ITERATION, SWITCH
from grappler_core.graph cimport Graph, first_control
from grappler_core.types cimport edge_t, node_t

import numpy as np


cdef inline node_t _find(vector[node_t]& parents, node_t member) noexcept nogil:
    while parents[member] != member:
        parents[member] = parents[parents[member]]
        member = parents[member]
    return member


cdef inline void _join(vector[node_t]& parents, node_t a, node_t b) noexcept nogil:
    parents[_find(parents, a)] = _find(parents, b)


@cython.final
cdef class _Labeller:
    # Two partitions of the nodes and their twins. A twin stands for a Switch's true output, or a Merge's inputs.
    cdef Graph graph
    cdef vector[node_t] branches
    cdef vector[node_t] conds
    cdef vector[int32_t] depths  # in how many conds a node's outputs are
    cdef vector[bint] is_switch  # of a cond, not of a loop

    cdef int run(self, int32_t[::1] labels) except -1 nogil:
        cdef node_t node, n_nodes = self.graph.n_nodes
        cdef vector[bint] is_inside
        for node in range(2 * n_nodes):
            self.branches.push_back(node)
        self.conds = self.branches
        self.depths.assign(n_nodes, 0)
        self.is_switch.assign(n_nodes, False)
        is_inside.assign(2 * n_nodes, False)
        for node in range(n_nodes):
            self._visit(node)
        for node in range(n_nodes):
            if self.depths[node] and not self.is_switch[node]:
                is_inside[_find(self.branches, node)] = True
        for node in range(n_nodes):
            if self.is_switch[node]:
                labels[node] = 1 + _find(self.conds, node)
            elif is_inside[_find(self.branches, node)]:
                labels[node] = 1 + _find(self.branches, node)
        return 0

    cdef void _visit(self, node_t node) noexcept nogil:
        cdef edge_t edge
        cdef node_t producer, source, n_nodes = self.graph.n_nodes
        cdef bint is_merge = self._ends_a_cond(node)
        cdef int32_t depth = 0
        self.is_switch[node] = self._starts_a_cond(node)
        for edge in range(self.graph.indptr[node], self.graph.indptr[node + 1]):
            producer = self.graph.producers[edge]
            depth = max(depth, self.depths[producer])
            if self.is_switch[node]:
                continue
            source = producer + n_nodes if self.is_switch[producer] and self.graph.ports[edge] == 1 else producer
            _join(self.conds, node + n_nodes if is_merge else node, producer)
            if not is_merge:
                _join(self.branches, node, source)
        self.depths[node] = max(0, depth + self.is_switch[node] - is_merge)

    cdef bint _starts_a_cond(self, node_t node) noexcept nogil:
        cdef edge_t predicate = self.graph.indptr[node] + 1
        if not self.graph.node_flags[node] & SWITCH or first_control(self.graph, node) <= predicate:
            return False
        return self.graph.node_flags[self.graph.producers[predicate]] & (FRAME_EDGE | ALIASES) != FRAME_EDGE  # LoopCond

    cdef bint _ends_a_cond(self, node_t node) noexcept nogil:
        cdef edge_t edge
        if not self.graph.node_flags[node] & MERGE:
            return False
        for edge in range(self.graph.indptr[node], self.graph.indptr[node + 1]):
            if self.graph.node_flags[self.graph.producers[edge]] & NEXT_ITERATION:
                return False
        return True


def label_branches(Graph graph not None):
    """For each node 0 outside all conds, else a positive number for its branch; for a Switch, for its cond.

    A branch is what hangs together between Switches and Merges, so it includes the constants that only it reads.
    Nearly O(nodes + edges).
    """
    labels = np.zeros(graph.n_nodes, np.int32)
    cdef int32_t[::1] view = labels
    cdef _Labeller labeller = _Labeller()
    labeller.graph = graph
    if graph.any_flags & SWITCH:
        with nogil:
            labeller.run(view)
    return labels
