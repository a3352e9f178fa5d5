cimport cython


cdef class Symbol:
    pass


@cython.final
@cython.no_gc
cdef class Fact:
    cdef readonly tuple shape
    cdef readonly tuple elements
    cdef readonly tuple content
    cdef Py_hash_t hash

    cdef bint has_anonymous_size(self) noexcept
    cdef Fact with_symbols(self)
    cdef bint has_known_value(self) noexcept


cdef Fact join_facts(list facts)
