"""A kind's attributes as Python values, read straight off the wire."""

cimport cython
from libc.stdint cimport int32_t, int64_t, uint32_t
from libc.string cimport memcpy
from libcpp.string cimport string

from grappler_core.catalog cimport Attr, Kind, Catalog, read_attr
from grappler_core.table cimport Arena
from grappler_core.types cimport Span, borrow, span_of, to_bytes, to_text
from grappler_core.wire cimport BYTES, FIXED32, FIXED64, VARINT, Field, next_field, read_varint, take

from collections import namedtuple

# Field numbers of AttrValue. A list's items have the same ones, but for LIST_FUNC.
cpdef enum:
    LIST = 1
    STRING = 2
    INT = 3
    FLOAT = 4
    BOOL = 5
    TYPE = 6
    SHAPE = 7
    TENSOR = 8
    PLACEHOLDER = 9
    FUNC = 10
    LIST_OF = 16  # added to the number of a list's items

cdef enum:
    LIST_FUNC = 9

FunctionRef = namedtuple("FunctionRef", ["name", "attrs"])  # attrs: encoded NameAttrList.attr entries


class Irregular(Exception):
    """Valid protobuf that no TensorFlow writes. We leave such nodes alone rather than guess."""


@cython.final
cdef class TensorValue:
    """A TensorProto whose values have not been read."""

    cdef Arena arena
    cdef Span fields
    cdef Span content_span
    cdef readonly int32_t dtype
    cdef readonly object shape

    @property
    def content(self):
        """`tensor_content`, without a copy; None if there is none."""
        return self.arena.view(self.content_span) if self.content_span.size else None

    def numbers(self, uint32_t number, int width):
        """A repeated field as an array's bytes: `width` each as on the wire, or int64 if that is 0."""
        cdef Span rest = self.fields
        cdef Field field
        cdef string out
        cdef uint32_t unpacked = VARINT if width == 0 else FIXED32 if width == 4 else FIXED64
        while next_field(&rest, &field):
            if field.tag >> 3 != number or (field.tag & 7 != BYTES and field.tag & 7 != unpacked):
                continue
            if width:
                out.append(<const char*> field.body.data, field.body.size)
            elif field.tag & 7 == VARINT:
                out.append(<const char*> &field.value, 8)
            else:
                while field.body.size:
                    read_varint(&field.body, &field.value, 10)
                    out.append(<const char*> &field.value, 8)
        return <bytes> out

    def strings(self):
        cdef Span rest = self.fields
        cdef Field field
        strings = []
        while next_field(&rest, &field):
            if field.tag == 8 << 3 | BYTES:
                strings.append(to_bytes(field.body))
        return strings


cdef object _shape(Span data):
    cdef Field field, part
    cdef int64_t size
    cdef bint unknown_rank = False
    dims = []
    while next_field(&data, &field):
        if field.tag == 2 << 3 | BYTES:
            size = 0
            while next_field(&field.body, &part):
                if part.tag == 1 << 3 | VARINT:
                    size = <int64_t> part.value
            dims.append(size if size >= 0 else None)
        elif field.tag == 3 << 3 | VARINT:
            unknown_rank = field.value != 0
    return None if unknown_rank else tuple(dims)


cdef TensorValue _tensor(Arena arena, Span data):
    cdef TensorValue tensor = TensorValue.__new__(TensorValue)
    cdef Field field
    cdef int n_shapes = 0
    tensor.arena = arena
    tensor.fields = data
    tensor.shape = ()
    while next_field(&data, &field):
        if field.tag == 1 << 3 | VARINT:
            tensor.dtype = <int32_t> field.value
        elif field.tag == 2 << 3 | BYTES:
            tensor.shape = _shape(field.body)
            n_shapes += 1
        elif field.tag == 4 << 3 | BYTES:
            tensor.content_span = field.body
    if n_shapes > 1:
        raise Irregular
    return tensor


cdef object _function(Span data):
    cdef Field field
    cdef Span name = span_of(NULL, 0)
    cdef string attrs
    while next_field(&data, &field):
        if field.tag == 1 << 3 | BYTES:
            name = field.body
        elif field.tag == 2 << 3 | BYTES:
            attrs.append(<const char*> field.whole.data, field.whole.size)
    return FunctionRef(to_text(name), <bytes> attrs)


cdef object _item(Arena arena, int number, Field* field):
    cdef uint32_t wire_type = field.tag & 7
    cdef float real
    if wire_type == VARINT and number in (INT, TYPE, BOOL):
        return field.value != 0 if number == BOOL else <int64_t> field.value if number == INT else <int32_t> field.value
    if wire_type == FIXED32 and number == FLOAT:
        memcpy(&real, field.body.data, 4)
        return real
    if wire_type == BYTES:
        if number == STRING:
            return to_bytes(field.body)
        if number == SHAPE:
            return _shape(field.body)
        if number == TENSOR:
            return _tensor(arena, field.body)
        if number == FUNC:
            return _function(field.body)
    raise Irregular


cdef tuple _list(Arena arena, Span data, int expected):
    cdef Field field, packed
    cdef int number
    items = []
    while next_field(&data, &field):
        number = FUNC if field.tag >> 3 == LIST_FUNC else field.tag >> 3
        if expected and expected != LIST_OF + number:
            raise Irregular
        if field.tag & 7 != BYTES or number not in (INT, FLOAT, BOOL, TYPE):
            items.append(_item(arena, number, &field))
            continue
        packed.tag = FIXED32 if number == FLOAT else VARINT
        while field.body.size >= (4 if number == FLOAT else 1):
            if number == FLOAT:
                packed.body = take(&field.body, 4)
            else:
                read_varint(&field.body, &packed.value, 10)
            items.append(_item(arena, number, &packed))
    return tuple(items)


cdef object _value(Arena arena, Span data, int expected):
    cdef Field field
    if not next_field(&data, &field):
        if 0 < expected < LIST_OF:
            raise Irregular
        return ()  # old graphs wrote an empty list as no value
    if data.size:
        raise Irregular
    if field.tag == LIST << 3 | BYTES and not 0 < expected < LIST_OF:
        return _list(arena, field.body, expected)
    if expected and <uint32_t> expected != field.tag >> 3:
        raise Irregular
    return _item(arena, field.tag >> 3, &field)


cdef int _decode_entries(Arena arena, Span entries, dict expected, dict attrs) except -1:
    cdef Field field
    cdef Attr attr
    while next_field(&entries, &field):
        read_attr(field.body, &attr)
        if attr.is_irregular:
            raise Irregular
        key = to_text(attr.key)
        attrs[key] = _value(arena, attr.value, expected.get(key, 0))
    return 0


def decode_attrs(Catalog catalog not None, size_t kind_id, dict expected, dict defaults):
    """The kind's attributes over `defaults`; None if one is a placeholder or not of the `expected` type."""
    cdef Kind kind = catalog.kinds.at(kind_id)
    cdef dict attrs = defaults.copy()
    try:
        _decode_entries(catalog.arena, kind.head, expected, attrs)
        _decode_entries(catalog.arena, kind.bulk, expected, attrs)
    except Irregular:
        return None
    return attrs


def decode_value(bytes attr_value):
    """A serialized AttrValue, as `decode_attrs` would give it; None if it is irregular."""
    cdef Arena arena = Arena()
    try:
        return _value(arena, arena.hold(attr_value), 0)
    except Irregular:
        return None


def split_attrs(bytes entries not None):
    """Each of these NodeDef.attr entries, by its name."""
    cdef Span rest = borrow(entries)
    cdef Field field
    cdef Attr attr
    cdef dict by_name = {}
    while next_field(&rest, &field):
        read_attr(field.body, &attr)
        by_name[to_text(attr.key)] = to_bytes(field.whole)
    return by_name
