"""A Const's attributes: written for any value, and read for the small ones that kernels compute with."""

from libc.stdint cimport int32_t, int64_t, uint8_t, uint32_t, uint64_t
from libc.string cimport memcpy
from libcpp.string cimport string
from libcpp.vector cimport vector

from grappler_core.catalog cimport Attr, Catalog, read_attr
from grappler_core.edit cimport Edit, kind_id_in
from grappler_core.flags cimport CONST
from grappler_core.graph cimport Graph, is_constant
from grappler_core.types cimport Span, borrow, equal, node_t, span_of
from grappler_core.wire cimport (
    BYTES,
    ENTRY_KEY,
    ENTRY_VALUE,
    FIXED32,
    NODE_ATTR,
    VARINT,
    Field,
    field_size,
    next_field,
    read_varint,
    varint_size,
    write_header,
)

# Tags in AttrValue, TensorProto and TensorShapeProto.
cdef enum:
    ATTR_TYPE = 6 << 3 | VARINT
    ATTR_TENSOR = 8 << 3 | BYTES
    TENSOR_DTYPE = 1 << 3 | VARINT
    TENSOR_SHAPE = 2 << 3 | BYTES
    TENSOR_CONTENT = 4 << 3 | BYTES
    SHAPE_DIM = 2 << 3 | BYTES
    DIM_SIZE = 1 << 3 | VARINT

# TensorProto's fields that list values, and the DataType whose values are always listed.
cdef enum:
    FLOAT_VALUES = 5
    INT_VALUES = 7
    INT64_VALUES = 10
    STRING = 7

cdef Span DTYPE_KEY = span_of(b"dtype", 5), VALUE_KEY = span_of(b"value", 5), CONST_OP = span_of(b"Const", 5)


# Writing.

cdef inline int _put(string& out, uint8_t tag, uint64_t number) except -1:
    cdef uint8_t[11] header
    out.append(<const char*> header, write_header(header, tag, number) - &header[0])
    return 0


cdef int _start_attr(string& out, Span key, Py_ssize_t value_size) except -1:
    _put(out, NODE_ATTR, field_size(key.size) + field_size(value_size))
    _put(out, ENTRY_KEY, key.size)
    out.append(<const char*> key.data, key.size)
    return _put(out, ENTRY_VALUE, value_size)


cdef int _write_head(string& out, int32_t dtype, const int64_t* shape, size_t rank, Py_ssize_t n_bytes) except -1:
    cdef string dims
    cdef size_t axis
    cdef bint has_content = n_bytes and dtype != STRING
    for axis in range(rank):
        _put(dims, SHAPE_DIM, 1 + varint_size(shape[axis]) if shape[axis] else 0)
        if shape[axis]:
            _put(dims, DIM_SIZE, shape[axis])
    cdef Py_ssize_t dtype_size = 1 + varint_size(dtype)
    cdef Py_ssize_t size = dtype_size + field_size(dims.size()) + (field_size(n_bytes) if has_content else n_bytes)
    _start_attr(out, DTYPE_KEY, dtype_size)
    _put(out, ATTR_TYPE, dtype)
    _start_attr(out, VALUE_KEY, field_size(size))
    _put(out, ATTR_TENSOR, size)
    _put(out, TENSOR_DTYPE, dtype)
    _put(out, TENSOR_SHAPE, dims.size())
    out.append(dims)
    return _put(out, TENSOR_CONTENT, n_bytes) if has_content else 0


def encode_head(int32_t dtype, vector[int64_t] shape, Py_ssize_t n_value_bytes):
    """A Const's attributes up to its values: the bytes of tensor_content, or the fields string_val."""
    cdef string out
    _write_head(out, dtype, shape.data(), shape.size(), n_value_bytes)
    return <bytes> out


cdef int32_t _intern(Catalog catalog, int32_t dtype, const int64_t* shape, size_t rank, Span content) except -1:
    cdef string out
    _write_head(out, dtype, shape, rank, content.size)
    out.append(<const char*> content.data, content.size)
    return catalog._intern_kind(catalog.intern_op(CONST_OP), 0, span_of(out.data(), out.size()), span_of(NULL, 0))


def intern_constant(Catalog catalog not None, int32_t dtype, vector[int64_t] shape, bytes content not None):
    """The kind of a Const of numbers, which have at most MAX_SMALL_BYTES."""
    return catalog.kind_object(_intern(catalog, dtype, shape.data(), shape.size(), borrow(content)))


cdef int32_t intern_small(Catalog catalog, Small* tensor) except -1:
    cdef Span content = span_of(tensor.elements.raw, tensor.size * _item_size(tensor))
    return _intern(catalog, tensor.dtype, tensor.shape, tensor.rank, content)


# Reading. It takes only what TensorFlow writes, in the order in which it does.

cdef inline Py_ssize_t _item_size(Small* tensor) noexcept:
    return 8 if tensor.dtype == INT64 else 4


cdef inline bint _next_is(Span* rest, Field* field, uint32_t tag) except -1:
    return next_field(rest, field) and field.tag == tag


cdef bint _next_attr_is(Span* rest, Span key, Field* value, uint32_t tag) except -1:
    cdef Attr attr
    if not _next_is(rest, value, NODE_ATTR):
        return False
    read_attr(value.body, &attr)
    return not attr.is_irregular and equal(attr.key, key) and _next_is(&attr.value, value, tag) and not attr.value.size


cdef bint read_small(Catalog catalog, int32_t kind, Small* tensor) except -1:
    # Whether the kind, that of a Const, has a small value that is not empty.
    cdef Span rest = catalog.kinds[kind].head
    cdef Field dtype, field
    if catalog.kinds[kind].bulk.size:  # then its head may end inside a field
        return False
    if not _next_attr_is(&rest, DTYPE_KEY, &dtype, ATTR_TYPE) or dtype.value not in (FLOAT32, INT32, INT64):
        return False
    if not _next_attr_is(&rest, VALUE_KEY, &field, ATTR_TENSOR) or rest.size:
        return False
    rest, tensor.dtype = field.body, dtype.value
    if not _next_is(&rest, &field, TENSOR_DTYPE) or field.value != dtype.value:
        return False
    if not _next_is(&rest, &field, TENSOR_SHAPE) or not _read_shape(field.body, tensor):
        return False
    return next_field(&rest, &field) and not rest.size and _read_elements(&field, tensor)


cdef bint _read_shape(Span dims, Small* tensor) except -1:
    cdef Field dim, size
    tensor.rank, tensor.size = 0, 1
    while next_field(&dims, &dim):
        if dim.tag != SHAPE_DIM or not _next_is(&dim.body, &size, DIM_SIZE) or dim.body.size:
            return False
        if tensor.rank == MAX_SMALL_RANK or not 0 < size.value <= MAX_SMALL_BYTES:
            return False
        tensor.shape[tensor.rank] = size.value
        tensor.rank += 1
        tensor.size *= size.value
    return tensor.size * _item_size(tensor) <= MAX_SMALL_BYTES


cdef bint _read_elements(Field* field, Small* tensor) except -1:
    # Its content, or one listed value that fills it.
    cdef Py_ssize_t index, width = _item_size(tensor)
    if field.tag == TENSOR_CONTENT and field.body.size == tensor.size * width:
        memcpy(tensor.elements.raw, field.body.data, field.body.size)
        return True
    if tensor.dtype == FLOAT32:
        if field.tag not in (FLOAT_VALUES << 3 | BYTES, FLOAT_VALUES << 3 | FIXED32) or field.body.size != width:
            return False
        memcpy(tensor.elements.raw, field.body.data, width)
    else:
        if field.tag != (INT64_VALUES if tensor.dtype == INT64 else INT_VALUES) << 3 | BYTES or not field.body.size:
            return False
        read_varint(&field.body, &field.value, 10)
        if field.body.size:
            return False
        memcpy(tensor.elements.raw, &field.value, width)  # little-endian, as tensor_content is
    for index in range(1, tensor.size):
        memcpy(&tensor.elements.raw[index * width], tensor.elements.raw, width)
    return True


cdef object first_element(Small* tensor):
    if tensor.dtype == FLOAT32:
        return tensor.elements.float32[0]
    return tensor.elements.int32[0] if tensor.dtype == INT32 else tensor.elements.int64[0]


def scalar(Edit edit not None, tuple tensor not None, int32_t dtype):
    """The number that the tensor is, if that is a constant of this type and rank 0. Most are read without decoding."""
    cdef Small small
    cdef node_t node = edit.check(tensor[0])
    if tensor[1] or not is_constant(edit.nodes[node].flags):
        return None
    if read_small(edit.catalog, kind_id_in(edit, node), &small):
        return first_element(&small) if small.dtype == dtype and not small.rank else None
    value = edit.constant(tensor)
    return None if value is None or value.ndim or edit.dtype(tensor) != dtype else value.item()


def sort_out(Graph graph not None):
    """The kinds of the Consts: for the id of each small one that of its value as we write it, and the others."""
    cdef Small tensor
    cdef node_t node
    cdef int32_t kind
    cdef dict small = {}, others = {}
    for node in range(graph.n_nodes):
        if graph.node_flags[node] & CONST:
            kind = graph.catalog.payloads[graph.payloads[node]].kind
            if kind in small or kind in others:
                continue
            if read_small(graph.catalog, kind, &tensor):
                small[kind] = intern_small(graph.catalog, &tensor)
            else:
                others[kind] = graph.catalog.kind_object(kind)
    return small, list(others.values())
