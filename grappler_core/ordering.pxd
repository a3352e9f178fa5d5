from libc.stdint cimport int32_t

from grappler_core.edit cimport Edit
from grappler_core.types cimport node_t

cpdef bint must_wait_for(Edit edit, node_t node) except -1
cpdef bint may_change_later(Edit edit, tuple tensor) except -1
cpdef node_t gate_for(Edit edit, node_t consumer, int32_t slot) except -1
cdef node_t add_source(Edit edit, str suffix, kind, node_t beside) except -1
cpdef replace(Edit edit, node_t node, kind, list inputs, bypassed=*)
cpdef forward(Edit edit, node_t node, tuple tensor, bypassed=*)
