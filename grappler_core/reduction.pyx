"""Finds the control edges that order nothing: pointless ones, and those that a longer path implies."""

cimport cython
from libc.stdint cimport int64_t, uint8_t, uint64_t
from libcpp.vector cimport vector

from grappler_core.flags cimport DIRECT_CALL, FED, FRAME_EDGE, IDENTITY_N, MERGE, NAMES_FUNCTION
from grappler_core.graph cimport Graph, first_control, order_matters
from grappler_core.types cimport CONTROL, edge_t, node_t

import numpy as np

cdef enum:
    BATCH = 64  # consumers per sweep, a bit each
    SWEEPS = 64  # all sweeps together cover the graph at most this often
    MIN_WINDOW_NODES = 1024

    # Nodes that can finish without all their inputs. TensorFlow inlines calls and splits IdentityN as it
    # loads a graph, and then these can too.
    IMPATIENT = MERGE | FRAME_EDGE | FED | DIRECT_CALL | NAMES_FUNCTION | IDENTITY_N

cpdef enum:
    POINTLESS = 1
    IMPLIED = 2

cdef struct Reach:
    uint64_t own  # its bit, if the node is a consumer of this batch
    uint64_t near  # the consumers that it is an input of
    uint64_t far  # the consumers that it reaches over a longer path


@cython.final
cdef class _Reducer:
    cdef Graph graph
    cdef uint8_t[::1] redundant
    cdef vector[Reach] reach
    cdef vector[node_t] touched

    cdef int run(self) except -1 nogil:
        cdef vector[node_t] consumers
        cdef node_t node
        cdef size_t start = 0
        for node in range(self.graph.n_nodes):
            if self._mark_pointless(node) and not self.graph.node_flags[node] & IMPATIENT:
                consumers.push_back(node)
        if consumers.empty():
            return 0
        self.reach.assign(self.graph.n_nodes, Reach(0, 0, 0))
        cdef int64_t window = <int64_t> SWEEPS * self.graph.n_nodes // (consumers.size() // BATCH + 1)
        while start < consumers.size():
            self._reduce(&consumers[start], min(<size_t> BATCH, consumers.size() - start), window + MIN_WINDOW_NODES)
            start += BATCH
        return 0

    cdef bint _mark_pointless(self, node_t node) noexcept nogil:
        # Returns whether a control input is left that another input could imply.
        cdef edge_t edge, end = self.graph.indptr[node + 1]
        cdef bint any_left = False
        for edge in range(first_control(self.graph, node), end):
            if order_matters(self.graph.history[self.graph.producers[edge]], self.graph.future[node]):
                any_left = True
            else:
                self.redundant[edge] = POINTLESS
        return any_left and end - self.graph.indptr[node] > 1

    cdef int _reduce(self, node_t* consumers, size_t n_consumers, int64_t window) except -1 nogil:
        # One backward sweep, from the last consumer to the first control input or the window's end.
        cdef node_t node, lowest = consumers[0]
        cdef edge_t edge
        cdef size_t index
        for index in range(n_consumers):
            node = consumers[index]
            self.reach[node].own = <uint64_t> 1 << index
            self.touched.push_back(node)
            for edge in range(first_control(self.graph, node), self.graph.indptr[node + 1]):
                if not self.redundant[edge]:
                    lowest = min(lowest, self.graph.producers[edge])
        lowest = max(<int64_t> lowest, consumers[0] - window)
        for node in reversed(range(lowest, consumers[n_consumers - 1] + 1)):
            self._spread(node)
        for index in range(n_consumers):
            node = consumers[index]
            for edge in range(first_control(self.graph, node), self.graph.indptr[node + 1]):
                if not self.redundant[edge] and self.reach[self.graph.producers[edge]].far >> index & 1:
                    self.redundant[edge] = IMPLIED
        for node in self.touched:
            self.reach[node] = Reach(0, 0, 0)
        self.touched.clear()
        return 0

    cdef inline int _spread(self, node_t node) except -1 nogil:
        cdef Reach reach = self.reach[node]
        cdef Reach* producer
        cdef edge_t edge
        if not (reach.own | reach.near | reach.far) or self.graph.node_flags[node] & IMPATIENT:
            return 0
        for edge in range(self.graph.indptr[node], self.graph.indptr[node + 1]):
            if self.redundant[edge] == POINTLESS:  # an implied edge still stands for a path
                continue
            if self.graph.ports[edge] != CONTROL and self.graph.node_flags[self.graph.producers[edge]] & FED:
                continue
            producer = &self.reach[self.graph.producers[edge]]
            if not (producer.near | producer.far):
                self.touched.push_back(self.graph.producers[edge])
            producer.near |= reach.own
            producer.far |= reach.near | reach.far
        return 0


def find_redundant_controls(Graph graph not None):
    """For each edge 0, or POINTLESS or IMPLIED for a control edge that can go together with the others.

    A bounded number of sweeps keeps it linear, so in a large graph with many control edges one that
    only a very long path implies may be missed.
    """
    redundant = np.zeros(graph.producers.shape[0], np.uint8)
    cdef _Reducer reducer = _Reducer()
    reducer.graph, reducer.redundant = graph, redundant
    with nogil:
        graph.trace_state()
        reducer.run()
    return redundant
