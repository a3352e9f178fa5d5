cimport cython
from libc.stdint cimport int16_t, uint8_t, uint32_t, uint64_t

from grappler_core.types cimport Span, span_of

cdef enum:
    VARINT = 0
    FIXED64 = 1
    BYTES = 2
    GROUP_START = 3
    GROUP_END = 4
    FIXED32 = 5

    MAX_NESTING = 100  # as in protobuf
    MAX_FIELD_BYTES = 0x7FFFFFFE

# The tags of NodeDef's fields, and of a map entry's.
cdef enum:
    NODE_NAME = 1 << 3 | BYTES
    NODE_OP = 2 << 3 | BYTES
    NODE_INPUT = 3 << 3 | BYTES
    NODE_DEVICE = 4 << 3 | BYTES
    NODE_ATTR = 5 << 3 | BYTES
    NODE_FULL_TYPE = 7 << 3 | BYTES
    ENTRY_KEY = 1 << 3 | BYTES
    ENTRY_VALUE = 2 << 3 | BYTES

cdef struct Field:
    uint32_t tag  # number << 3 | wire type
    uint64_t value  # of a varint
    Span body  # of any other
    Span whole  # tag included

cdef int read_long_varint(Span* rest, uint64_t* value, int max_bytes) except -1 nogil
cdef int next_long_field(Span* rest, Field* field, int depth) except -1 nogil
cdef int check_utf8(Span text) except -1 nogil


@cython.final
cdef class Schema:
    cdef const int16_t[:, ::1] rules
    cdef int check(self, Span data, int message, int depth) except -1 nogil


cdef inline Span take(Span* rest, Py_ssize_t size) noexcept nogil:
    rest.data += size
    rest.size -= size
    return span_of(rest.data - size, size)


cdef inline int read_varint(Span* rest, uint64_t* value, int max_bytes) except -1 nogil:
    if rest.size and rest.data[0] < 0x80:
        value[0] = take(rest, 1).data[0]
        return 0
    return read_long_varint(rest, value, max_bytes)


cdef inline bint next_short_field(Span* rest, Field* field) noexcept nogil:
    # The common case of next_field: a one-byte tag and length. Does nothing in any other.
    if rest.size < 2 or rest.data[0] & 0x87 != BYTES or rest.data[0] == BYTES:
        return False
    cdef Py_ssize_t size = rest.data[1]
    if size >= 0x80 or size + 2 > rest.size:
        return False
    field.tag = rest.data[0]
    field.body = span_of(rest.data + 2, size)
    field.whole = take(rest, size + 2)
    return True


cdef inline int next_field(Span* rest, Field* field, int depth=0) except -1 nogil:
    # Moves the first field of `rest` into `field`; 0 at the end. `depth` counts enclosing messages.
    if next_short_field(rest, field):
        return 1
    return next_long_field(rest, field, depth) if rest.size else 0


cdef inline Py_ssize_t varint_size(uint64_t value) noexcept nogil:
    cdef Py_ssize_t size = 1
    while value >= 0x80:
        value >>= 7
        size += 1
    return size


cdef inline Py_ssize_t field_size(Py_ssize_t body_size) noexcept nogil:
    return 1 + varint_size(body_size) + body_size


cdef inline uint8_t* write_header(uint8_t* out, uint8_t tag, uint64_t body_size) noexcept nogil:
    # Needs room for 11 bytes; returns the end of what it wrote.
    out[0] = tag
    out += 1
    while body_size >= 0x80:
        out[0] = <uint8_t> body_size | 0x80
        out += 1
        body_size >>= 7
    out[0] = <uint8_t> body_size
    return out + 1
