"""Columns in any order to a Graph in topological order."""

cimport cython
from libc.stdint cimport INT32_MAX, int32_t, uint8_t
from libc.string cimport memcpy
from libcpp.vector cimport vector

from grappler_core.catalog cimport Catalog
from grappler_core.graph cimport Graph, Names, is_back_edge
from grappler_core.table cimport advise_huge_pages, key_of
from grappler_core.types cimport NONE, edge_t, flags_t, node_t, to_text

import numpy as np

from grappler_core.errors import StructureError

cdef object empty = np.empty
cdef object INT32 = np.dtype(np.int32)

cdef enum:
    UNSEEN
    OPEN
    PLACED


cdef Py_ssize_t _move_into(int32_t[::1] block, Py_ssize_t start, vector[int32_t]& values) noexcept nogil:
    # Returns where the values end in the block.
    cdef Py_ssize_t end = start + <Py_ssize_t> values.size()
    if end > start:
        memcpy(&block[start], values.data(), values.size() * sizeof(int32_t))
    vector[int32_t]().swap(values)
    return end


cdef int _reserve(vector[int32_t]& values, size_t size) except -1 nogil:
    values.reserve(size)
    advise_huge_pages(values.data(), size * sizeof(int32_t))
    return 0


cdef int _permute(vector[int32_t]& values, vector[node_t]& order) except -1 nogil:
    cdef vector[int32_t] permuted
    _reserve(permuted, order.size())
    for node in order:
        permuted.push_back(values[node])
    values.swap(permuted)
    return 0


@cython.final
cdef class Builder:
    """The columns of a Graph to be, with its nodes in any order. Every Graph is built here.

    The scanner fills in a `resize`d one. Other kernels `derive` one, and use add_node and add_input.
    """

    cdef int resize(self, size_t n_nodes) except -1 nogil:
        cdef node_t node
        _reserve(self.name_ids, n_nodes)
        _reserve(self.payloads, n_nodes)
        _reserve(self.node_flags, n_nodes)
        _reserve(self.indptr, n_nodes + 1)
        self.name_ids.resize(n_nodes)
        self.payloads.resize(n_nodes)
        self.node_flags.resize(n_nodes)
        self.indptr.resize(n_nodes)
        for node in range(<node_t> n_nodes):
            self.name_ids[node] = node
        return 0

    cdef int reserve_edges(self, size_t n_edges) except -1 nogil:
        if n_edges >= INT32_MAX:
            with gil:
                raise StructureError("the graph has more than 2**31 edges")
        _reserve(self.producers, n_edges)
        return _reserve(self.ports, n_edges)

    cdef int derive(self, size_t n_old_nodes, size_t n_edges) except -1 nogil:
        # Nodes and producers will be given by their ids in an earlier graph.
        _reserve(self.name_ids, n_old_nodes)
        _reserve(self.payloads, n_old_nodes)
        _reserve(self.node_flags, n_old_nodes)
        _reserve(self.indptr, n_old_nodes + 1)
        self.reserve_edges(n_edges)
        _reserve(self.new_ids, n_old_nodes)
        _reserve(self.last_consumer, n_old_nodes)
        self.new_ids.assign(n_old_nodes, NONE)
        self.last_consumer.assign(n_old_nodes, NONE)
        return 0

    cdef bint _is_sorted(self) noexcept nogil:
        cdef node_t node, producer
        cdef edge_t edge
        for node in range(<node_t> self.name_ids.size()):
            for edge in range(self.indptr[node], self.indptr[node + 1]):
                producer = self.producers[edge]
                if producer >= node and not is_back_edge(self.node_flags[producer], self.node_flags[node]):
                    return False
        return True

    cdef node_t _sort(self) except -2 nogil:
        # Depth first, so a node moves only to get ahead of a consumer. Returns a node on a cycle, or NONE.
        cdef node_t n_nodes = self.name_ids.size(), start, node, producer
        cdef vector[uint8_t] state = vector[uint8_t](n_nodes, UNSEEN)
        cdef vector[int32_t] next_edge = self.indptr, indptr, producers, ports
        cdef vector[node_t] stack, order, position = vector[node_t](n_nodes)
        cdef edge_t edge
        for start in range(n_nodes):
            if state[start] == UNSEEN:
                stack.push_back(start)
            while not stack.empty():
                node = stack.back()
                state[node] = OPEN
                if next_edge[node] == self.indptr[node + 1]:
                    state[node] = PLACED
                    position[node] = order.size()
                    order.push_back(node)
                    stack.pop_back()
                    continue
                producer = self.producers[next_edge[node]]
                next_edge[node] += 1
                if state[producer] != PLACED and not is_back_edge(self.node_flags[producer], self.node_flags[node]):
                    if state[producer] == OPEN:
                        return producer
                    stack.push_back(producer)
        for node in order:
            indptr.push_back(producers.size())
            for edge in range(self.indptr[node], self.indptr[node + 1]):
                producers.push_back(position[self.producers[edge]])
                ports.push_back(self.ports[edge])
        indptr.push_back(producers.size())
        self.indptr.swap(indptr)
        self.producers.swap(producers)
        self.ports.swap(ports)
        _permute(self.name_ids, order)
        _permute(self.payloads, order)
        _permute(self.node_flags, order)
        return NONE

    cdef Graph build(self, Catalog catalog, Names names, flags_t root_mask):
        cdef Graph graph = Graph.__new__(Graph)
        cdef node_t on_cycle = NONE
        cdef edge_t edge
        cdef flags_t flags, any_flags = 0
        cdef bint dangling = False
        with nogil:
            self.indptr.push_back(self.producers.size())
            for edge in self.early_edges:
                self.producers[edge] = self.new_ids[self.producers[edge]]
                dangling |= self.producers[edge] == NONE
            if not dangling and (self.may_be_unsorted or self.early_edges.size()) and not self._is_sorted():
                on_cycle = self._sort()
            for flags in self.node_flags:
                any_flags |= flags
        graph.any_flags = any_flags
        if dangling:
            raise StructureError("a node reads one that was dropped")
        if on_cycle != NONE:
            name = to_text(key_of(names, self.name_ids[on_cycle]))
            raise StructureError(f"node {name!r} is on a cycle that is no loop: it crosses no NextIteration")
        graph.catalog, graph.names, graph.root_mask, graph.n_nodes = catalog, names, root_mask, self.name_ids.size()
        # All columns are slices of one array: for a small body, allocating is most of the work.
        cdef int32_t[::1] block = empty(4 * self.name_ids.size() + 1 + 2 * self.ports.size(), INT32)
        cdef Py_ssize_t[7] ends
        ends[1] = _move_into(block, 0, self.name_ids)
        ends[2] = _move_into(block, ends[1], self.payloads)
        ends[3] = _move_into(block, ends[2], self.node_flags)
        ends[4] = _move_into(block, ends[3], self.indptr)
        ends[5] = _move_into(block, ends[4], self.producers)
        ends[6] = _move_into(block, ends[5], self.ports)
        graph.name_ids = block[:ends[1]]
        graph.payloads = block[ends[1]:ends[2]]
        graph.node_flags = block[ends[2]:ends[3]]
        graph.indptr = block[ends[3]:ends[4]]
        graph.producers = block[ends[4]:ends[5]]
        graph.ports = block[ends[5]:ends[6]]
        return graph
