from grappler_core.edit cimport Edit
from grappler_core.types cimport node_t

# Why a rewrite is not made.
cpdef enum:
    ALLOWED
    NOT_REWRITABLE
    INNER_IS_NAMED
    INNER_IS_ELSEWHERE
    INNER_IS_SHARED
    OUTPUT_IS_UNREAD
    MOVES_A_READ
    GROWS_THE_FILE
    LOSES_A_GRADIENT


cdef class Template:
    cdef list nodes
    cdef object result
    cdef readonly bint covers_all_outputs
    cdef list bypassed
    cdef list private
    cdef list leaves
    cdef list moved
    cdef list freed
    cdef list ungraded
    cdef Py_ssize_t n_excess_bytes


cdef class Site:
    cdef readonly Template template
    cdef readonly list tensors
    cdef list uses
    cdef readonly node_t root


cpdef int check_node(Edit edit, node_t root, node_t node) except -1
cpdef int check_site(Edit edit, Site site) except -1
cpdef splice(Edit edit, Site site)
