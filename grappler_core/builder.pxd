cimport cython
from libc.stdint cimport int32_t
from libcpp.vector cimport vector

from grappler_core.catalog cimport Catalog
from grappler_core.flags cimport INTACT, MERGE
from grappler_core.graph cimport Graph, Names, is_overridden
from grappler_core.types cimport CONTROL, NONE, flags_t, node_t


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
    cdef Graph build(self, Catalog catalog, Names names, flags_t root_mask)
    cdef bint _is_sorted(self) noexcept nogil
    cdef node_t _sort(self) except -2 nogil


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
