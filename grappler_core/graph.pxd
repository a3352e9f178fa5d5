cimport cython
from libc.stdint cimport int32_t
from libcpp.vector cimport vector

from grappler_core.catalog cimport Catalog
from grappler_core.flags cimport (
    ALIASES,
    CONST,
    EFFECT,
    FED,
    GATES,
    MERGE,
    NEXT_ITERATION,
    OPAQUE,
    PURE,
    READS,
    RESULT,
    SWITCH,
)
from grappler_core.table cimport Table
from grappler_core.types cimport CONTROL, Span, edge_t, flags_t, node_t


@cython.final
cdef class Names(Table):
    cdef vector[Span] sources  # by name id: the field that held the node in the input
    cdef int32_t fresh(self, Span prefix, Span suffix) except -1 nogil


cdef class Nodes:
    cdef readonly Catalog catalog
    cdef readonly Names names
    cdef readonly flags_t root_mask
    cdef int32_t name_at(self, node_t node) except -1
    cdef int32_t payload_at(self, node_t node) except -1
    cdef flags_t flags_at(self, node_t node) except -1


@cython.final
cdef class Graph(Nodes):
    cdef readonly node_t n_nodes
    cdef readonly flags_t any_flags
    cdef readonly const int32_t[::1] name_ids
    cdef readonly const int32_t[::1] payloads
    cdef readonly const flags_t[::1] node_flags
    cdef readonly const edge_t[::1] indptr
    cdef readonly const node_t[::1] producers
    cdef readonly const int32_t[::1] ports
    cdef vector[node_t] node_by_name
    cdef vector[flags_t] history
    cdef vector[flags_t] future

    cdef node_t check(self, node_t node) except -1
    cdef node_t named(self, int32_t name) except -2 nogil
    cdef list _distinct_kinds(self, list nodes)
    cdef int trace_state(self) except -1 nogil


cdef inline bint is_back_edge(flags_t producer, flags_t consumer) noexcept nogil:
    return producer & NEXT_ITERATION and consumer & MERGE


cdef inline edge_t first_control(Graph graph, node_t node) noexcept nogil:
    cdef edge_t edge = graph.indptr[node]
    while edge < graph.indptr[node + 1] and graph.ports[edge] != CONTROL:
        edge += 1
    return edge


cdef inline int32_t device_of(Graph graph, node_t node) noexcept nogil:
    return graph.catalog.payloads[graph.payloads[node]].device


cdef inline bint is_constant(flags_t flags) noexcept nogil:
    return flags & (CONST | FED | OPAQUE) == CONST


cdef inline bint is_overridden(flags_t flags) noexcept nogil:
    # Fed, and no mere placeholder: then it runs for its control consumers alone.
    return flags & FED and flags & (PURE | READS | EFFECT | ALIASES)


cdef inline bint needs_anchor(flags_t flags) noexcept nogil:
    # Whether waiting for this node means something else than waiting for one of its outputs.
    # A Switch completes whichever branch is taken.
    return flags & SWITCH or is_overridden(flags)


cdef inline bint order_matters(flags_t history, flags_t future) noexcept nogil:
    # Whether a node with this future could tell that it no longer waits for one with this history.
    # Past a function's result, the caller may write.
    return history & (GATES | EFFECT) or (history & READS and future & (EFFECT | RESULT))
