from libc.stdint cimport int32_t, uint8_t
from libc.string cimport memcmp

ctypedef int32_t node_t
ctypedef int32_t edge_t
ctypedef int32_t flags_t

cdef enum:
    NONE = -1  # no node, edge or table entry
    CONTROL = -1  # the port of a control edge

cdef struct Tensor:
    node_t node
    int32_t port

# Bytes that an Arena keeps alive.
cdef struct Span:
    const uint8_t* data
    Py_ssize_t size


cdef inline Span span_of(const void* data, Py_ssize_t size) noexcept nogil:
    cdef Span span
    span.data = <const uint8_t*> data
    span.size = size
    return span


cdef inline Span borrow(bytes text) noexcept:
    # Valid only while `text` lives.
    return span_of(<const char*> text, len(text))


cdef inline bint equal(Span a, Span b) noexcept nogil:
    return a.size == b.size and (a.size == 0 or memcmp(a.data, b.data, a.size) == 0)


cdef inline bytes to_bytes(Span span):
    return (<const char*> span.data)[:span.size] if span.size else b""


cdef inline str to_text(Span span):
    return (<const char*> span.data)[:span.size].decode("utf-8", "replace") if span.size else ""


cdef extern from *:
    """
    #if defined(__GNUC__)
    #define grappler_prefetch(address) __builtin_prefetch(address)
    #else
    #define grappler_prefetch(address) ((void) 0)
    #endif
    """
    void prefetch "grappler_prefetch" (const void* address) noexcept nogil
