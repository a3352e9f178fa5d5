cimport cython
from libc.stdint cimport int32_t
from libcpp.vector cimport vector

from grappler_core.flags cimport ALIASES, EFFECT, FED, GATES, INTACT, MERGE, NEXT_ITERATION, PURE, READS, RESULT, SWITCH
from grappler_core.store cimport Store
from grappler_core.table cimport Table
from grappler_core.types cimport CONTROL, NONE, Span, edge_t, flags_t, node_t


@cython.final
cdef class Names(Table):
    cdef vector[Span] sources  # by name id: the field that held the node in the input
    cdef int32_t fresh(self, Span prefix, Span suffix) except -1 nogil


cdef class Nodes:
    cdef readonly Store store
    cdef readonly Names names
    cdef readonly flags_t root_mask
    cdef int32_t name_at(self, node_t node) except -1
    cdef int32_t payload_at(self, node_t node) except -1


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


@cython.final
cdef class Builder:
    cdef vector[int32_t] name_ids
    cdef vector[int32_t] payloads
    cdef vector[int32_t] node_flags
    cdef vector[int32_t] indptr
    cdef vector[int32_t] producers
    cdef vector[int32_t] ports
    cdef vector[int32_t] new_ids
    cdef vector[int32_t] last_consumer
    cdef vector[int32_t] early_edges  # added before their producers, whose old ids they still hold
    cdef bint may_be_unsorted

    cdef int resize(self, size_t n_nodes) except -1 nogil
    cdef int reserve_edges(self, size_t n_edges) except -1 nogil
    cdef int derive(self, size_t n_old_nodes, size_t n_edges) except -1 nogil
    cdef Graph build(self, Store store, Names names, flags_t root_mask)
    cdef bint _is_sorted(self) noexcept nogil
    cdef node_t _sort(self) except -2 nogil


cdef inline bint is_back_edge(flags_t producer, flags_t consumer) noexcept nogil:
    return producer & NEXT_ITERATION and consumer & MERGE


cdef inline edge_t first_control(Graph graph, node_t node) noexcept nogil:
    cdef edge_t edge = graph.indptr[node]
    while edge < graph.indptr[node + 1] and graph.ports[edge] != CONTROL:
        edge += 1
    return edge


cdef inline int32_t device_of(Graph graph, node_t node) noexcept nogil:
    return graph.store.payloads[graph.payloads[node]].device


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


cdef inline int add_node(Builder builder, node_t old_id, int32_t name, int32_t payload, flags_t flags) except -1 nogil:
    builder.new_ids[old_id] = builder.name_ids.size()
    builder.name_ids.push_back(name)
    builder.payloads.push_back(payload)
    builder.node_flags.push_back(flags)
    builder.indptr.push_back(builder.producers.size())
    return 0


cdef inline void mark_rewired(Builder builder, bint is_rewired) noexcept nogil:
    cdef flags_t* flags = &builder.node_flags[builder.node_flags.size() - 1]
    flags[0] &= ~(INTACT * is_rewired)


cdef inline int add_input(Builder builder, node_t producer, int32_t port, flags_t producer_flags) except -1 nogil:
    # To the last node added, data inputs first. Skips a control input that an earlier input implies: returns 1.
    cdef node_t node = <node_t> builder.name_ids.size() - 1, new_id = builder.new_ids[producer]
    if port == CONTROL and builder.last_consumer[producer] == node:
        mark_rewired(builder, True)
        return 1
    # A Merge does not wait for every data input, and a feed replaces data edges alone.
    if port == CONTROL or not (builder.node_flags[node] & MERGE or is_overridden(producer_flags)):
        builder.last_consumer[producer] = node
    if new_id == NONE or new_id == node:
        builder.early_edges.push_back(builder.producers.size())
        new_id = producer
    builder.producers.push_back(new_id)
    builder.ports.push_back(port)
    return 0
