"""Protobuf's wire format. Every read is bounds-checked, and accepts what protobuf accepts."""

cimport cython
from cpython.unicode cimport PyUnicode_DecodeUTF8
from libc.stdint cimport int16_t, uint8_t, uint32_t, uint64_t
from libc.string cimport memcpy
from libcpp.string cimport string

from grappler_core.types cimport Span, span_of

from grappler_core.errors import WireError

# What Schema checks in a length-delimited field. A positive rule is a message's row.
cpdef enum:
    OPAQUE = 0
    TEXT = -1
    PACKED_VARINTS = -2
    PACKED_FIXED32 = -4
    PACKED_FIXED64 = -8


cdef int fail_truncated() except -1 nogil:
    with gil:
        raise WireError("it is truncated: a field runs past the end of its message")


cdef int fail_malformed(const char* what) except -1 nogil:
    with gil:
        raise WireError(f"it is corrupt: {what.decode()}")


cdef int read_long_varint(Span* rest, uint64_t* value, int max_bytes) except -1 nogil:
    cdef int index
    cdef uint8_t byte
    value[0] = 0
    for index in range(max_bytes):
        if rest.size == 0:
            return fail_truncated()
        byte = take(rest, 1).data[0]
        value[0] |= <uint64_t> (byte & 0x7F) << 7 * index
        if byte < 0x80:
            return 0
    return fail_malformed("a number never ends")


cdef int next_long_field(Span* rest, Field* field, int depth) except -1 nogil:
    if rest.size >= 2 and rest.data[0] & 0x87 == VARINT and rest.data[0] >> 3 and rest.data[1] < 0x80:  # a type, a size
        field.tag, field.value = rest.data[0], rest.data[1]
        field.whole = take(rest, 2)
        field.body = take(rest, 0)
        return 1
    field.whole.data = rest.data
    _read_field(rest, field, depth)
    if field.tag & 7 == GROUP_END:
        return fail_malformed("a group ends that never began")
    field.whole.size = rest.data - field.whole.data
    return 1


cdef int _read_field(Span* rest, Field* field, int depth) except -1 nogil:
    # A group is skipped whole; its end is a field of its own.
    cdef uint64_t tag, size = 0
    cdef Field member
    read_varint(rest, &tag, 5)
    if tag >> 3 == 0 or tag >> 32:
        return fail_malformed("a field has an impossible number")
    field.tag = <uint32_t> tag
    field.value = 0
    if tag & 7 == VARINT:
        read_varint(rest, &field.value, 10)
    elif tag & 7 == BYTES:
        read_varint(rest, &size, 5)
    elif tag & 7 == FIXED32:
        size = 4
    elif tag & 7 == FIXED64:
        size = 8
    elif tag & 7 == GROUP_START:
        if depth >= MAX_NESTING:
            return fail_malformed("messages are nested more than 100 deep")
        member.tag = 0
        while member.tag & 7 != GROUP_END:
            _read_field(rest, &member, depth + 1)
        if member.tag >> 3 != tag >> 3:
            return fail_malformed("a group ends that never began")
    elif tag & 7 != GROUP_END:
        return fail_malformed("a field has an unknown wire type")
    if size > <uint64_t> rest.size or size > MAX_FIELD_BYTES:
        return fail_truncated()
    field.body = take(rest, size)
    return 0


cdef int check_utf8(Span text) except -1 nogil:
    cdef uint64_t bits = 0, word
    cdef Span rest = text
    while rest.size >= 8:
        memcpy(&word, take(&rest, 8).data, 8)
        bits |= word
    if text.size >= 8:
        memcpy(&word, text.data + text.size - 8, 8)
        bits |= word
    else:
        while rest.size:
            bits |= take(&rest, 1).data[0]
    return _decode_or_fail(text) if bits & 0x8080808080808080ULL else 0


cdef int _decode_or_fail(Span text) except -1 with gil:
    try:
        PyUnicode_DecodeUTF8(<char*> text.data, text.size, NULL)
    except UnicodeDecodeError:
        raise WireError("it is corrupt: a string is not UTF-8") from None
    return 0


@cython.final
cdef class Schema:
    """Checks messages without building them. `rules[message, field number]` says what a field holds."""

    def __init__(self, const int16_t[:, ::1] rules):
        self.rules = rules

    cdef int check(self, Span data, int message, int depth) except -1 nogil:
        cdef Field field
        cdef uint64_t ignored
        cdef int rule
        if depth > MAX_NESTING:
            return fail_malformed("messages are nested more than 100 deep")
        while next_field(&data, &field, depth):
            if field.tag & 7 != BYTES or field.tag >> 3 >= <uint32_t> self.rules.shape[1]:
                continue
            rule = self.rules[message, field.tag >> 3]
            if rule > 0:
                self.check(field.body, rule, depth + 1)
            elif rule == TEXT:
                check_utf8(field.body)
            elif rule == PACKED_VARINTS:
                while field.body.size:
                    read_varint(&field.body, &ignored, 10)
            elif rule != OPAQUE and field.body.size % -rule:
                return fail_malformed("a list of numbers ends in the middle of one")
        return 0

    def validate(self, const uint8_t[::1] data not None, int message, int depth):
        """Raise WireError unless protobuf would parse `data` as this message, `depth` messages deep."""
        if not 0 < message < self.rules.shape[0]:
            raise IndexError(message)
        if data.shape[0]:
            with nogil:
                self.check(span_of(&data[0], data.shape[0]), message, depth)


def split(data, uint32_t number):
    """The bodies of a message's length-delimited fields of this number, and all else as a message.

    The bodies are slices of `data`, a memoryview, so nothing large is copied or even read.
    """
    cdef const uint8_t[::1] view = data
    cdef Span rest = span_of(&view[0] if view.shape[0] else NULL, view.shape[0])
    cdef const uint8_t* start = rest.data
    cdef Field field
    cdef string others
    bodies = []
    while next_field(&rest, &field):
        if field.tag == number << 3 | BYTES:
            bodies.append(data[field.body.data - start:rest.data - start])
        else:
            others.append(<const char*> field.whole.data, field.whole.size)
    return bodies, <bytes> others


def next_large_field(data, Py_ssize_t offset, Py_ssize_t min_size):
    """(start, end) of the body of the first field from `offset` on that has `min_size` bytes; None if none has."""
    cdef const uint8_t[::1] view = data
    if not 0 <= offset < view.shape[0]:
        return None
    cdef Span rest = span_of(&view[offset], view.shape[0] - offset)
    cdef Field field
    while next_field(&rest, &field):
        if field.tag & 7 == BYTES and field.body.size >= min_size:
            return field.body.data - &view[0], rest.data - &view[0]
    return None


def peek(data, Py_ssize_t limit):
    """(number, wire type, body) of a message's first `limit` fields, up to the first broken one."""
    cdef const uint8_t[::1] view = data
    cdef Span rest = span_of(&view[0] if view.shape[0] else NULL, view.shape[0])
    cdef const uint8_t* start = rest.data
    cdef Field field
    fields = []
    try:
        while len(fields) < limit and next_field(&rest, &field):
            fields.append((field.tag >> 3, field.tag & 7, data[field.body.data - start:rest.data - start]))
    except WireError:
        pass
    return fields


def header(uint8_t number, uint64_t size):
    """What precedes the `size` bytes of a length-delimited field whose number is below 16."""
    cdef uint8_t[11] out
    return (<char*> out)[:write_header(out, number << 3 | BYTES, size) - &out[0]]
