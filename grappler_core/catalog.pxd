from libc.stdint cimport int32_t
from libcpp.string cimport string
from libcpp.vector cimport vector

from grappler_core.table cimport Arena, Table
from grappler_core.types cimport Span, flags_t
from grappler_core.wire cimport Schema

cdef enum:
    EMPTY = 0  # the word ""
    MAX_SHARED_BYTES = 2048  # larger attributes are weights: never hashed, copied or even read

cdef struct Op:
    flags_t flags
    int32_t sole_output  # word: the name of its one output, or EMPTY if it has none or several

# An op with the attributes that decide what it computes.
cdef struct Kind:
    int32_t op
    flags_t flags
    Span head  # NodeDef.attr entries, sorted by key
    Span bulk  # what follows them, if that is too large to copy

# All of a node but its name and inputs.
cdef struct Payload:
    int32_t kind
    int32_t device  # word
    int32_t colocation  # word: the AttrValue of _class
    int32_t notes  # word: debug info and unknown fields
    flags_t flags
    Span scanned  # its fields in the input, side data included; NULL if we composed it

cdef struct Attr:
    Span key
    Span value
    Span whole
    bint is_irregular  # a value in several parts, or an unknown field, on which protobuf's parsers disagree


cdef class Catalog:
    cdef Arena arena
    cdef Schema schema
    cdef int node_message
    cdef Table words
    cdef Table op_table
    cdef Table kind_table
    cdef Table scanned_table
    cdef Table composed_table
    cdef Table marked_keys
    cdef vector[flags_t] marks
    cdef vector[Op] ops
    cdef vector[Kind] kinds
    cdef vector[Payload] payloads
    cdef vector[int32_t] kind_by_key
    cdef vector[int32_t] payload_by_scanned
    cdef vector[int32_t] payload_by_composed
    cdef list op_names
    cdef list kind_objects
    cdef dict identities  # kinds, by dtype
    cdef vector[Attr] attrs
    cdef string scratch

    cdef int32_t intern_op(self, Span name) except -1 nogil
    cdef int _describe_new_op(self, Span name) except -1 with gil
    cdef int32_t intern_scanned(self, int32_t op, Span fields, bint trusted) except -1 nogil
    cdef int32_t _add_scanned(self, int32_t op, Span fields) except -1 nogil
    cdef int32_t _intern_attrs(self, int32_t op, flags_t flags) except -1 nogil
    cdef int32_t _intern_kind(self, int32_t op, flags_t flags, Span head, Span bulk) except -1 nogil
    cdef int32_t compose(self, int32_t kind, int32_t device, int32_t colocation, int32_t notes) except -1 nogil
    cdef int32_t with_kind(self, int32_t payload, int32_t kind) except -1 nogil
    cdef int32_t checked_kind(self, kind) except -1
    cdef object kind_object(self, int32_t kind)
    cdef object identity(self, dtype)
    cdef str op_name(self, int32_t payload)


cdef int read_attr(Span entry, Attr* attr) except -1 nogil


cdef inline flags_t traits_of(Catalog catalog, int32_t payload) noexcept nogil:
    return catalog.payloads[payload].flags | catalog.kinds[catalog.payloads[payload].kind].flags


cdef inline int32_t op_of(Catalog catalog, int32_t payload) noexcept nogil:
    return catalog.kinds[catalog.payloads[payload].kind].op
