"""Serialized nodes to a Graph, in one pass over the bytes and without decoding any attribute."""

cimport cython
from libc.stdint cimport INT32_MAX, int32_t, int64_t, uint8_t, uint32_t
from libc.string cimport memchr
from libcpp.string cimport string
from libcpp.vector cimport vector

from grappler_core.flags cimport ARGUMENT, EFFECT, INTACT, KEPT, PRESERVED
from grappler_core.graph cimport Builder, Graph, Names
from grappler_core.store cimport EMPTY, Store, op_of, traits_of
from grappler_core.table cimport advise_huge_pages, copy_into, expect, find, hash_of, key_of, probe
from grappler_core.types cimport CONTROL, NONE, Span, borrow, edge_t, equal, flags_t, node_t, prefetch, span_of, to_text
from grappler_core.wire cimport BYTES, NODE_INPUT, NODE_NAME, NODE_OP, Field, check_utf8, next_field

from grappler_core.errors import StructureError

cdef enum:
    GRAPH_NODE = 1 << 3 | BYTES
    FUNCTION_NODE = 3 << 3 | BYTES
    FIRST_FIELD = 1 << 3 | BYTES  # a library's function, its signature, and the name in that
    BATCH_NODES = 32  # parsed ahead, so that their name table slots are in cache when we get to them
    PREFETCH_BYTES = 1024

cdef struct Record:
    Span source
    Span name
    Span op
    Span fields
    uint32_t name_hash
    size_t inputs_end

# An input that waits for the whole graph: its producer comes later, or its port has a name.
cdef struct Reference:
    node_t consumer
    edge_t edge
    Span text
    Span producer
    Span output


cdef int64_t _take_port(Span* text) noexcept nogil:
    # Removes a trailing ":<digits>" and returns its number, or NONE.
    cdef Py_ssize_t start = text.size, index
    cdef int64_t port = 0
    while start > 0 and text.size - start < 10 and c"0" <= text.data[start - 1] <= c"9":
        start -= 1
    if start == text.size or start < 2 or text.data[start - 1] != c":":
        return NONE
    for index in range(start, text.size):
        port = 10 * port + (text.data[index] - c"0")
    if port > INT32_MAX:
        return NONE
    text.size = start - 1
    return port


cdef inline bint _is_control(Span text) noexcept nogil:
    return text.size and text.data[0] == c"^"


@cython.final
cdef class _Scanner:
    cdef Store store
    cdef Names names
    cdef Builder builder
    cdef bint in_function
    cdef vector[Record] records
    cdef vector[Span] inputs
    cdef vector[Reference] references

    def __cinit__(self, Store store not None, bint in_function):
        self.store = store
        self.names = Names(store.arena)
        self.builder = Builder()
        self.in_function = in_function

    cdef int read(self, Span data, uint32_t node_tag) except -1 nogil:
        cdef Span rest = data
        cdef Field field
        cdef size_t n_nodes = self.names.keys.size()
        while next_field(&rest, &field):
            prefetch(rest.data + PREFETCH_BYTES)
            n_nodes += field.tag == node_tag and field.body.size > 0
        self.names.reserve(n_nodes)
        self.names.sources.reserve(n_nodes)
        advise_huge_pages(self.names.sources.data(), n_nodes * sizeof(Span))
        self.builder.reserve(n_nodes, 2 * n_nodes)
        while next_field(&data, &field):
            if field.tag != node_tag:
                continue
            prefetch(data.data + PREFETCH_BYTES)
            self._parse(field)
            if self.records.size() == BATCH_NODES:
                self._add_records()
        return self._add_records()

    cdef int _parse(self, Field node) except -1 nogil:
        cdef Record record
        cdef Field field
        cdef Span rest = node.body
        cdef bint scattered = False
        record.source = node.whole
        record.name = record.op = record.fields = span_of(NULL, 0)
        while next_field(&rest, &field, 1):
            if field.tag == NODE_INPUT:
                self.inputs.push_back(field.body)
            elif field.tag == NODE_NAME:
                check_utf8(field.body)
                record.name = field.body
            elif field.tag == NODE_OP:
                check_utf8(record.op)  # one that a later one overrides
                record.op = field.body
            elif record.fields.size == 0:
                record.fields = field.whole
            else:
                scattered |= record.fields.data + record.fields.size != field.whole.data
                record.fields.size += field.whole.size
        if scattered:
            self._gather_fields(node.body, &record.fields)
        record.name_hash = hash_of(self.names, record.name, 0)
        record.inputs_end = self.inputs.size()
        expect(self.names, record.name_hash)
        self.records.push_back(record)
        return 0

    cdef int _gather_fields(self, Span node, Span* gathered) except -1 nogil:
        cdef Field field
        cdef string fields
        while next_field(&node, &field, 1):
            if field.tag != NODE_NAME and field.tag != NODE_OP and field.tag != NODE_INPUT:
                fields.append(<const char*> field.whole.data, field.whole.size)
        gathered[0] = span_of(fields.data(), fields.size())
        return copy_into(self.store.arena, gathered)

    cdef int _add_records(self) except -1 nogil:
        cdef size_t start = 0, index
        cdef int32_t payload
        cdef bint control_seen
        cdef Record record
        cdef node_t node
        for record in self.records:
            payload = self.store.intern_scanned(self.store.intern_op(record.op), record.fields, self.in_function)
            node = self.builder.name_ids.size()
            if record.name.size == 0 or record.op.size == 0:
                _fail_incomplete(record, node)
            self.add_node(record.name, record.name_hash, payload, record.source)
            control_seen = False
            for index in range(start, record.inputs_end):
                if _is_control(self.inputs[index]):
                    control_seen = True
                else:
                    self.add_input(self.inputs[index])
                    if control_seen:  # out of place, so the node is written anew
                        self.builder.node_flags[node] = self.builder.node_flags[node] & ~INTACT
            for index in range(start, record.inputs_end if control_seen else start):
                if _is_control(self.inputs[index]):
                    self.add_input(self.inputs[index])
            start = record.inputs_end
        self.records.clear()
        self.inputs.clear()
        return 0

    cdef int add_node(self, Span name, uint32_t hash, int32_t payload, Span source) except -1 nogil:
        # While scanning, a node's id is its name's.
        if probe(self.names, name, 0, hash) != NONE:
            _fail_duplicate(name)
        self.names.sources.push_back(source)
        return self.builder.add_node(
            NONE, self.names.insert(name, 0, hash), payload, traits_of(self.store, payload) | INTACT
        )

    cdef Span lasting(self, bytes text) except *:
        cdef Span span = borrow(text)
        copy_into(self.store.arena, &span)
        return span

    cdef int add_boundary_node(self, bytes name, kind) except -1:
        cdef Span key = self.lasting(name)
        cdef int32_t payload = self.store.compose(self.store.checked_kind(kind), EMPTY, EMPTY, EMPTY)
        return self.add_node(key, hash_of(self.names, key, 0), payload, span_of(NULL, 0))

    cdef int add_input(self, Span text) except -1 nogil:
        cdef Span name = text, output = span_of(NULL, 0)
        cdef int64_t port = _take_port(&name)
        cdef const uint8_t* colon
        cdef node_t producer
        if _is_control(text):
            name = span_of(name.data + 1, name.size - 1)
            port = CONTROL
        elif port == NONE:
            port = 0
        elif self.in_function:
            colon = <const uint8_t*> memchr(name.data, c":", name.size)
            if colon != NULL:
                output = span_of(colon + 1, name.data + name.size - colon - 1)
                name.size = colon - name.data
        producer = find(self.names, name)
        if producer == NONE or self.in_function and port != CONTROL:
            self.references.push_back(
                Reference(<node_t> self.builder.name_ids.size() - 1, self.builder.ports.size(), text, name, output)
            )
        self.builder.producers.push_back(producer)
        self.builder.ports.push_back(<int32_t> port)
        return 0

    cdef Graph finish(self, flags_t root_mask):
        cdef node_t producer
        cdef Reference reference
        for reference in self.references:
            producer = self.builder.producers[reference.edge]
            if producer == NONE:
                producer = self.builder.producers[reference.edge] = find(self.names, reference.producer)
            if producer == NONE:
                self._fail_reference(reference, "which is missing from the graph")
            if self.in_function and self.builder.ports[reference.edge] != CONTROL:
                self.builder.ports[reference.edge] = self._port_in_function(reference, producer)
        return self.builder.build(self.store, self.names, root_mask)

    cdef int32_t _port_in_function(self, Reference reference, node_t producer) except -1:
        cdef int32_t payload = self.builder.payloads[producer], index = self.builder.ports[reference.edge]
        cdef int32_t sole_output = self.store.ops[op_of(self.store, payload)].sole_output
        if self.builder.node_flags[producer] & ARGUMENT:
            if index == 0 and reference.output.size == 0:
                return 0
        elif sole_output != EMPTY:
            if index == 0 and equal(reference.output, key_of(self.store.words, sole_output)):
                return 0
        else:
            ports = self.store.kind_object(self.store.payloads[payload].kind).ports_of(to_text(reference.output))
            if index < len(ports):
                return ports[index]
        return self._fail_reference(reference, "which is no known output")

    cdef int _fail_reference(self, Reference reference, str why) except -1:
        check_utf8(reference.text)
        consumer = to_text(key_of(self.names, reference.consumer))
        raise StructureError(f"node {consumer!r} has the input {to_text(reference.text)!r}, {why}")


cdef int _fail_duplicate(Span name) except -1 with gil:
    raise StructureError(f"duplicate node name {to_text(name)!r}")


cdef int _fail_incomplete(Record record, size_t position) except -1 with gil:
    if record.name.size:
        raise StructureError(f"node {to_text(record.name)!r} has no op")
    raise StructureError(f"node number {position + 1} has no name")


def scan_graph(Store store, data):
    """The nodes of a serialized GraphDef. Its other fields are checked for their framing alone."""
    cdef _Scanner scanner = _Scanner(store, False)
    cdef Span span = store.arena.hold(data)
    with nogil:
        scanner.read(span, GRAPH_NODE)
    return scanner.finish(PRESERVED | KEPT)


def index_library(data):
    """(name, slice of `data`, number of nodes) for each function of a valid serialized library."""
    cdef const uint8_t[::1] view = data
    cdef Span rest = span_of(&view[0] if view.shape[0] else NULL, view.shape[0]), fields, name
    cdef const uint8_t* start = rest.data
    cdef Field function, field, part
    cdef Py_ssize_t n_nodes
    functions = []
    while next_field(&rest, &function):
        if function.tag != FIRST_FIELD:
            continue
        fields, name, n_nodes = function.body, span_of(NULL, 0), 0
        while next_field(&fields, &field):
            n_nodes += field.tag == FUNCTION_NODE
            while field.tag == FIRST_FIELD and next_field(&field.body, &part):
                if part.tag == FIRST_FIELD:
                    name = part.body
        functions.append((to_text(name), data[function.body.data - start:rest.data - start], n_nodes))
    return functions


def scan_body(Store store, data, list arguments, list results):
    """The nodes of a valid serialized FunctionDef, whose references all name single tensors.

    `arguments` are (name, kind) and `results` (name, kind, inputs); they take the first name ids.
    """
    cdef _Scanner scanner = _Scanner(store, True)
    for name, kind in arguments:
        scanner.add_boundary_node(name.encode(), kind)
    for name, kind, inputs in results:
        scanner.add_boundary_node(name.encode(), kind)
        for text in inputs:
            scanner.add_input(scanner.lasting(text.encode()))
    scanner.read(store.arena.hold(data), FUNCTION_NODE)
    return scanner.finish(PRESERVED | KEPT | EFFECT)
