from libc.stdint cimport int32_t
from libcpp.vector cimport vector

from grappler_core.graph cimport Graph, Nodes
from grappler_core.types cimport Tensor, edge_t, flags_t, node_t

cdef struct Edge:
    node_t producer  # NONE once removed
    int32_t port
    node_t consumer
    edge_t next_out  # the producer's data fanout, or its control fanout
    edge_t previous_out
    edge_t next_control  # the consumer's control inputs, removed ones included

cdef struct Node:
    int32_t name
    int32_t payload
    flags_t flags
    flags_t history  # see Graph.trace_state
    edge_t first_input  # data inputs are consecutive edges
    int32_t n_inputs
    edge_t first_control
    edge_t last_control
    int32_t n_controls
    edge_t first_data_out
    edge_t first_control_out
    int32_t n_data_out
    int32_t n_control_out
    node_t stand_in  # the node that took over its consumers
    bint dropped


cdef class Edit(Nodes):
    cdef readonly Graph graph
    cdef readonly bint changed
    cdef vector[Node] nodes
    cdef vector[Edge] edges
    cdef vector[node_t] orphans
    cdef dict anchors  # by tensor; see ordering.pyx
    cdef object analyze
    cdef object facts

    cdef node_t check(self, node_t node) except -1
    cdef Tensor tensor_of(self, tensor) except *
    cdef node_t new_node(self, int32_t name, int32_t payload) except -1 nogil
    cdef edge_t _new_edge(self, Tensor source, node_t consumer) except -1 nogil
    cdef void _link(self, edge_t edge, Tensor source) noexcept nogil
    cdef int unlink(self, edge_t edge) except -1 nogil
    cdef int append_input(self, node_t node, Tensor source) except -1 nogil
    cdef int clear_inputs(self, node_t node) except -1 nogil
    cdef int append_control(self, node_t node, node_t producer) except -1 nogil
    cdef int clear_controls(self, node_t node) except -1 nogil
    cdef int rewire(self, edge_t edge, Tensor source) except -1 nogil
    cdef int list_controls(self, node_t node, vector[node_t]& out) except -1 nogil
    cdef int list_fanout(self, edge_t first, vector[edge_t]& out) except -1 nogil
    cdef int set_payload(self, node_t node, int32_t payload) except -1 nogil
    cdef int drop_node(self, node_t node) except -1 nogil
    cdef int drop_orphans(self) except -1 nogil
    cdef bint rewritable(self, node_t node) except -1
    cpdef fact(self, tensor)


cdef inline Tensor input_of(Edit edit, node_t node, int32_t slot) noexcept nogil:
    cdef Edge* edge = &edit.edges[edit.nodes[node].first_input + slot]
    return Tensor(edge.producer, edge.port)


cdef inline int32_t kind_id_in(Edit edit, node_t node) noexcept nogil:
    return edit.catalog.payloads[edit.nodes[node].payload].kind


cdef inline object kind_in(Edit edit, node_t node):
    return edit.catalog.kind_object(kind_id_in(edit, node))


cdef inline int32_t device_in(Edit edit, node_t node) noexcept nogil:
    return edit.catalog.payloads[edit.nodes[node].payload].device
