from libc.stdint cimport int32_t, int64_t
from libcpp.unordered_map cimport unordered_map
from libcpp.vector cimport vector

cdef enum:
    NO_PART = 0  # the state of a node that fits no part of any outline

cdef struct Part:
    int32_t index
    int32_t first  # the parts that the node's first two inputs must fit; NONE for anything
    int32_t second
    bint commutes

cdef struct Row:  # of one op
    vector[Part] parts
    unordered_map[int64_t, int32_t] states  # by those of the two inputs


cdef class Sieve:
    cdef list items
    cdef vector[int32_t] roots  # the part that is the whole outline of each item
    cdef dict indices  # of the parts, by outline
    cdef vector[Part] parts
    cdef dict row_numbers  # by op, for those that some outline has
    cdef vector[Row] rows
    cdef dict states  # by their members
    cdef list members  # by state: a byte for each part, which says whether it fits
    cdef list candidates  # by state: the items whose whole outline fits

    cdef int32_t _index_of(self, tuple outline) except -2
    cdef int32_t _intern(self, bytes members) except -1
    cdef int32_t state_of(self, int32_t row, int32_t first, int32_t second) except -1
    cdef int32_t _new_transition(self, int32_t row, int32_t first, int32_t second) except -1
