"""What a valid FunctionDef says besides its nodes, as far as loading its body needs it. No message is built."""

cimport cython
from libc.stdint cimport int32_t, uint8_t

from grappler_core.types cimport Span, span_of, to_text
from grappler_core.wire cimport BYTES, ENTRY_KEY, ENTRY_VALUE, NODE_OP, VARINT, Field, next_field

from grappler_core.errors import StructureError

cdef enum:
    # Tags in FunctionDefLibrary, FunctionDef, OpDef and its ArgDef.
    LIBRARY_FUNCTION = 1 << 3 | BYTES
    FUNCTION_SIGNATURE = 1 << 3 | BYTES
    FUNCTION_NODE = 3 << 3 | BYTES
    FUNCTION_RET = 4 << 3 | BYTES
    FUNCTION_ATTR = 5 << 3 | BYTES
    FUNCTION_CONTROL_RET = 6 << 3 | BYTES
    OP_NAME = 1 << 3 | BYTES
    OP_INPUT = 2 << 3 | BYTES
    OP_OUTPUT = 3 << 3 | BYTES
    OP_ATTR = 4 << 3 | BYTES
    ARGUMENT_NAME = 1 << 3 | BYTES
    ARGUMENT_TYPE = 3 << 3 | VARINT


cdef Span _span(const uint8_t[::1] data) noexcept:
    return span_of(&data[0] if data.shape[0] else NULL, data.shape[0])


cdef str _last_text(Span fields, unsigned int tag):
    cdef Field field
    cdef Span text = span_of(NULL, 0)
    while next_field(&fields, &field):
        if field.tag == tag:
            text = field.body
    return to_text(text)


cdef int32_t _type_of(Span argument) except? -1:
    cdef Field field
    cdef int32_t dtype = 0
    while next_field(&argument, &field):
        if field.tag == ARGUMENT_TYPE:
            dtype = <int32_t> field.value
    return dtype


@cython.final
cdef class Prototype:
    """`types` are those of the arguments and of the results, with 0 where an attribute gives the type."""

    cdef readonly tuple types
    cdef readonly bint is_parametrized
    cdef list argument_names
    cdef list result_names
    cdef dict returned
    cdef dict awaited

    def __init__(self, const uint8_t[::1] data not None):
        cdef Span rest = _span(data)
        cdef Field field, part
        cdef list argument_types = [], result_types = []
        self.argument_names, self.result_names, self.returned, self.awaited = [], [], {}, {}
        while next_field(&rest, &field):
            if field.tag == FUNCTION_RET or field.tag == FUNCTION_CONTROL_RET:
                entries = self.returned if field.tag == FUNCTION_RET else self.awaited
                entries[_last_text(field.body, ENTRY_KEY)] = _last_text(field.body, ENTRY_VALUE)
            while field.tag == FUNCTION_SIGNATURE and next_field(&field.body, &part):
                if part.tag == OP_INPUT or part.tag == OP_OUTPUT:
                    names = self.argument_names if part.tag == OP_INPUT else self.result_names
                    names.append(_last_text(part.body, ARGUMENT_NAME))
                    (argument_types if part.tag == OP_INPUT else result_types).append(_type_of(part.body))
                self.is_parametrized |= part.tag == OP_ATTR
        self.types = tuple(argument_types), tuple(result_types)

    def nodes(self, argument_kinds, result_kinds, control_result_kind):
        """(name, kind, inputs) of the nodes that stand for the signature in the body. The kinds are given by type."""
        argument_types, result_types = self.types
        if any([(<str> self.returned.get(name, "^")).startswith("^") for name in self.result_names]):
            raise StructureError("a result is not returned")
        nodes = [(name, argument_kinds[dtype], ()) for name, dtype in zip(self.argument_names, argument_types)]
        for name, dtype in zip(self.result_names, result_types):
            nodes.append((f"{name}_RetVal", result_kinds[dtype], (self.returned[name],)))
        nodes.append(("control_RetVals", control_result_kind, sorted([f"^{name}" for name in self.awaited.values()])))
        return nodes


def attr_names(const uint8_t[::1] function not None):
    cdef Span rest = _span(function)
    cdef Field field
    cdef set names = set()
    while next_field(&rest, &field):
        if field.tag == FUNCTION_ATTR:
            names.add(_last_text(field.body, ENTRY_KEY))
    return names


def ops_of_nodes(const uint8_t[::1] function not None):
    cdef Span rest = _span(function)
    cdef Field field
    cdef list ops = []
    while next_field(&rest, &field):
        if field.tag == FUNCTION_NODE:
            ops.append(_last_text(field.body, NODE_OP))
    return ops


def index_library(data):
    """(name, slice of `data`, number of nodes) for each function of a valid serialized library."""
    cdef Span rest = _span(data), fields, name
    cdef const uint8_t* start = rest.data
    cdef Field function, field, part
    cdef Py_ssize_t n_nodes
    functions = []
    while next_field(&rest, &function):
        if function.tag != LIBRARY_FUNCTION:
            continue
        fields, name, n_nodes = function.body, span_of(NULL, 0), 0
        while next_field(&fields, &field):
            n_nodes += field.tag == FUNCTION_NODE
            while field.tag == FUNCTION_SIGNATURE and next_field(&field.body, &part):
                if part.tag == OP_NAME:
                    name = part.body
        functions.append((to_text(name), data[function.body.data - start:rest.data - start], n_nodes))
    return functions
