"""Walks the nodes whose inputs are all constants, and does the plain arithmetic on small ones itself."""

from libc.stdint cimport int32_t, int64_t, uint8_t, uint64_t
from libc.string cimport memcmp
from libcpp.queue cimport priority_queue
from libcpp.vector cimport vector

from grappler_core.constants cimport FLOAT32, INT32, Small, intern_small, read_small
from grappler_core.edit cimport Edit, input_of, kind_id_in, kind_in
from grappler_core.flags cimport CONST, PURE
from grappler_core.graph cimport is_constant
from grappler_core.ordering cimport must_wait_for, replace
from grappler_core.types cimport edge_t, node_t

cdef extern from "<cmath>" namespace "std":
    bint isnormal(float x) noexcept

# Of two tensors of one type, element by element. Integers wrap around, and are not divided.
cpdef enum:
    ADD = 1
    SUBTRACT = 2
    MULTIPLY = 3
    DIVIDE = 4

ctypedef fused number_t:
    float
    uint64_t


def fold_nodes(Edit edit not None, list nodes not None, dict operations not None, fold):
    """Folds these nodes where possible, and then their consumers, in topological order. Returns those that it folded.

    `operations` maps ops to the arithmetic above. For all else, `fold(node)` does the work and says whether it could.
    """
    cdef priority_queue[node_t] pending  # negated, so that the first node comes first
    cdef vector[uint8_t] queued = vector[uint8_t](edit.nodes.size())
    cdef vector[node_t] found
    cdef vector[edge_t] fanout
    cdef node_t node
    folded = []
    for node in nodes:
        found.push_back(edit.check(node))
    while True:
        queued.resize(edit.nodes.size())
        for node in found:
            if not queued[node]:
                queued[node] = True
                pending.push(-node)
        found.clear()
        if pending.empty():
            return folded
        node = -pending.top()
        pending.pop()
        if not _is_ready(edit, node):
            continue
        fanout.clear()
        edit.list_fanout(edit.nodes[node].first_data_out, fanout)
        if _fold_small(edit, node, operations) or fold(node):
            edit.drop_orphans()
            folded.append(node)
            for edge in fanout:
                found.push_back(edit.edges[edge].consumer)


cdef bint _is_ready(Edit edit, node_t node) except -1:
    cdef int32_t slot
    if edit.nodes[node].flags & (PURE | CONST) != PURE or not edit.nodes[node].n_inputs:
        return False
    for slot in range(edit.nodes[node].n_inputs):
        if not is_constant(edit.nodes[input_of(edit, node, slot).node].flags):
            return False
    return edit.rewritable(node)


cdef bint _fold_small(Edit edit, node_t node, dict operations) except -1:
    cdef Small x, y, result
    kind = kind_in(edit, node)
    cdef int operation = operations.get(kind.op, 0)
    if not operation or edit.nodes[node].n_inputs != 2:
        return False
    if not (_read_input(edit, node, 0, &x) and _read_input(edit, node, 1, &y)):
        return False
    if kind.input_types != (x.dtype, y.dtype) or not _compute(operation, &x, &y, &result):
        return False
    cdef int32_t constant = intern_small(edit.catalog, &result)
    if must_wait_for(edit, node):
        replace(edit, node, edit.catalog.kind_object(constant), [])
    else:  # the same, without an object for a value that the next fold may consume
        edit.set_payload(node, edit.catalog.with_kind(edit.nodes[node].payload, constant))
        edit.clear_inputs(node)
    return True


cdef inline bint _read_input(Edit edit, node_t node, int32_t slot, Small* tensor) except -1:
    return read_small(edit.catalog, kind_id_in(edit, input_of(edit, node, slot).node), tensor)


cdef bint _compute(int operation, Small* x, Small* y, Small* result) noexcept:
    # Only for equal shapes or a scalar, and where every machine gives the same bits.
    cdef Py_ssize_t index, left, right
    if x.rank and y.rank and (x.rank != y.rank or memcmp(x.shape, y.shape, x.rank * sizeof(int64_t))):
        return False
    if x.dtype != y.dtype or (operation == DIVIDE and x.dtype != FLOAT32):
        return False
    result[0] = x[0] if x.rank else y[0]
    for index in range(result.size):
        left, right = index if x.rank else 0, index if y.rank else 0
        if x.dtype == FLOAT32:
            if not _compute_float(operation, x.elements.float32[left], y.elements.float32[right],
                                  &result.elements.float32[index]):
                return False
        elif x.dtype == INT32:
            result.elements.int32[index] = <int32_t> _apply(
                operation, <uint64_t> x.elements.int32[left], <uint64_t> y.elements.int32[right]
            )
        else:
            result.elements.int64[index] = <int64_t> _apply(
                operation, <uint64_t> x.elements.int64[left], <uint64_t> y.elements.int64[right]
            )
    return True


cdef inline bint _compute_float(int operation, float x, float y, float* result) noexcept:
    result[0] = _apply(operation, x, y)
    return _is_plain(x) and _is_plain(y) and _is_plain(result[0])


cdef inline bint _is_plain(float x) noexcept:
    # Machines differ on subnormals, and on the bits of a NaN.
    return x == 0 or isnormal(x)


cdef inline number_t _apply(int operation, number_t x, number_t y) noexcept:
    if operation == ADD:
        return x + y
    if operation == SUBTRACT:
        return x - y
    if number_t is float:
        if operation == DIVIDE:
            return x / y
    return x * y
