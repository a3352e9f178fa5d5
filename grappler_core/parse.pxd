cimport cython
from libc.stdint cimport int32_t, uint32_t
from libcpp.vector cimport vector

from grappler_core.builder cimport Builder
from grappler_core.graph cimport Names
from grappler_core.table cimport Arena
from grappler_core.types cimport Span, edge_t, node_t

# A node's op and all its fields but name and inputs, yet to be interned.
cdef struct RawPayload:
    Span op
    Span fields
    node_t first_node

# An input that waits for the whole graph: its producer is far off, or its port has a name.
cdef struct Reference:
    node_t consumer
    edge_t edge
    uint32_t hash  # of `producer`
    Span text
    Span producer
    Span output


@cython.final
cdef class Parser:
    cdef Names names
    cdef Builder builder
    cdef Arena arena
    cdef uint32_t* name_hashes
    cdef node_t start, end
    cdef bint in_function
    cdef vector[int32_t] producers, ports
    cdef vector[RawPayload] payloads
    cdef vector[Reference] references
    cdef vector[node_t] recent_nodes
    cdef vector[int32_t] recent_payloads
    cdef uint32_t recent_mask
    cdef char[128] padding  # keeps the next thread's parser off this one's cache lines

    cdef int prepare(self, node_t start, node_t end) except -1
    cdef int _parse(self, node_t node) except -1 nogil
    cdef int _parse_irregular(self, node_t node, Span* name, Span* op, Span* fields) except -1 nogil
    cdef int32_t _raw_payload(self, node_t node, Span op, Span fields) except -1 nogil
    cdef void set_name(self, node_t node, Span name) noexcept nogil
    cdef int add_input(self, node_t node, Span text) except -1 nogil
