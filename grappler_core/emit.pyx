"""A Graph back to bytes. Runs of nodes that no pass changed are copied as they were."""

cimport cython
from cpython.bytes cimport PyBytes_AS_STRING, PyBytes_FromStringAndSize
from libc.stdint cimport int32_t, uint8_t
from libc.string cimport memcpy
from libcpp.vector cimport vector

from grappler_core.catalog cimport EMPTY, Kind, Payload, Catalog, op_of
from grappler_core.flags cimport ARGUMENT, INTACT, RESULT
from grappler_core.graph cimport Graph
from grappler_core.table cimport advise_huge_pages, key_of
from grappler_core.types cimport CONTROL, Span, borrow, edge_t, node_t, span_of
from grappler_core.wire cimport (
    BYTES,
    ENTRY_KEY,
    ENTRY_VALUE,
    NODE_ATTR,
    NODE_DEVICE,
    NODE_INPUT,
    NODE_NAME,
    NODE_OP,
    field_size,
    write_header,
)

from grappler_core.parallel import run_all, split_range

cdef Span CLASS_KEY = span_of(b"_class", 6)

# A large span that is handed on by reference, and where in the output it belongs.
cdef struct Splice:
    Py_ssize_t offset
    Span span


cdef inline uint8_t* _write(uint8_t* out, Span span) noexcept nogil:
    if span.size:
        memcpy(out, span.data, span.size)
    return out + span.size


cdef inline Span _port_suffix(int32_t port, uint8_t* end) noexcept nogil:
    # ":<port>", written just before `end`; nothing for port 0.
    cdef uint8_t* start = end
    while port > 0:
        start -= 1
        start[0] = c"0" + port % 10
        port //= 10
    if start != end:
        start -= 1
        start[0] = c":"
    return span_of(start, end - start)


@cython.final
cdef class _Emitter:
    """Writes nodes `start` to `end`, and then `trailer`. It runs twice: first to measure, while `out` is NULL."""

    cdef Graph graph
    cdef Catalog catalog
    cdef node_t start, end
    cdef vector[Span] trailer
    cdef uint8_t node_tag
    cdef Py_ssize_t splice_bytes
    cdef vector[int32_t] suffixes  # in a function, by edge: the word ":<output>:<index>"
    cdef vector[Splice] splices
    cdef uint8_t* out
    cdef Py_ssize_t offset
    cdef uint8_t[12] digits
    cdef char[128] padding  # keeps the next thread's emitter off this one's cache lines

    cdef inline int put(self, Span span) except -1 nogil:
        if span.size >= self.splice_bytes:
            if self.out != NULL:
                self.splices.push_back(Splice(self.offset, span))
            return 0
        if self.out != NULL:
            _write(self.out + self.offset, span)
        self.offset += span.size
        return 0

    cdef inline void put_header(self, uint8_t tag, Py_ssize_t size) noexcept nogil:
        if self.out != NULL:
            write_header(self.out + self.offset, tag, size)
        self.offset += field_size(size) - size

    cdef inline int put_field(self, uint8_t tag, Span body) except -1 nogil:
        self.put_header(tag, body.size)
        return self.put(body)

    def run(self):
        cdef Span span
        with nogil:
            self._put_nodes()
            for span in self.trailer:
                self.put(span)

    cdef int _put_nodes(self) except -1 nogil:
        cdef Span run = span_of(NULL, 0), source
        cdef node_t node
        for node in range(self.start, self.end):
            if self.graph.node_flags[node] & (ARGUMENT | RESULT):
                continue
            if self.graph.node_flags[node] & INTACT:
                source = self.graph.names.sources[self.graph.name_ids[node]]
                if run.data + run.size != source.data:
                    self.put(run)
                    run = span_of(source.data, 0)
                run.size += source.size
            else:
                self.put(run)
                run.size = 0
                self._put_node(node)
        return self.put(run)

    cdef inline Span _suffix(self, edge_t edge) noexcept nogil:
        if self.suffixes.size():
            return key_of(self.catalog.words, self.suffixes[edge])
        return _port_suffix(self.graph.ports[edge], self.digits + sizeof(self.digits))

    cdef inline Span _name(self, node_t node) noexcept nogil:
        return key_of(self.graph.names, self.graph.name_ids[node])

    cdef inline Py_ssize_t _input_size(self, edge_t edge) noexcept nogil:
        cdef bint is_control = self.graph.ports[edge] == CONTROL
        return is_control + self._name(self.graph.producers[edge]).size + self._suffix(edge).size

    cdef int _put_node(self, node_t node) except -1 nogil:
        cdef int32_t payload = self.graph.payloads[node]
        cdef Span name = self._name(node), op = key_of(self.catalog.op_table, op_of(self.catalog, payload))
        cdef Py_ssize_t size = field_size(name.size) + field_size(op.size)
        cdef edge_t edge
        for edge in range(self.graph.indptr[node], self.graph.indptr[node + 1]):
            size += field_size(self._input_size(edge))
        self.put_header(self.node_tag, size + self._payload_size(payload))
        if self.out == NULL:
            self.offset += size
        else:
            self._write_wiring(node, name, op)
        return self._put_payload(payload)

    cdef inline void _write_wiring(self, node_t node, Span name, Span op) noexcept nogil:
        cdef uint8_t* out = self.out + self.offset
        cdef edge_t edge
        cdef Span producer, suffix
        cdef bint is_control
        out = _write(write_header(out, NODE_NAME, name.size), name)
        out = _write(write_header(out, NODE_OP, op.size), op)
        for edge in range(self.graph.indptr[node], self.graph.indptr[node + 1]):
            producer, suffix = self._name(self.graph.producers[edge]), self._suffix(edge)
            is_control = self.graph.ports[edge] == CONTROL
            out = write_header(out, NODE_INPUT, is_control + producer.size + suffix.size)
            out[0] = c"^"  # overwritten unless it is one
            out = _write(_write(out + is_control, producer), suffix)
        self.offset = out - self.out

    cdef Py_ssize_t _payload_size(self, int32_t payload_id) noexcept nogil:
        cdef Payload* payload = &self.catalog.payloads[payload_id]
        cdef Kind* kind = &self.catalog.kinds[payload.kind]
        cdef Py_ssize_t size = kind.head.size + kind.bulk.size + key_of(self.catalog.words, payload.notes).size
        if payload.scanned.data != NULL:
            return payload.scanned.size
        if payload.device != EMPTY:
            size += field_size(key_of(self.catalog.words, payload.device).size)
        if payload.colocation != EMPTY:
            size += field_size(self._colocation_size(payload))
        return size

    cdef inline Py_ssize_t _colocation_size(self, Payload* payload) noexcept nogil:
        return field_size(CLASS_KEY.size) + field_size(key_of(self.catalog.words, payload.colocation).size)

    cdef int _put_payload(self, int32_t payload_id) except -1 nogil:
        cdef Payload* payload = &self.catalog.payloads[payload_id]
        if payload.scanned.data != NULL:
            return self.put(payload.scanned)
        if payload.device != EMPTY:
            self.put_field(NODE_DEVICE, key_of(self.catalog.words, payload.device))
        if payload.colocation != EMPTY:
            self.put_header(NODE_ATTR, self._colocation_size(payload))
            self.put_field(ENTRY_KEY, CLASS_KEY)
            self.put_field(ENTRY_VALUE, key_of(self.catalog.words, payload.colocation))
        self.put(self.catalog.kinds[payload.kind].head)
        self.put(self.catalog.kinds[payload.kind].bulk)
        return self.put(key_of(self.catalog.words, payload.notes))

    cdef int name_ports(self) except -1:
        cdef node_t node
        cdef edge_t edge
        self.suffixes.assign(self.graph.producers.shape[0], EMPTY)
        for node in range(self.graph.n_nodes):
            for edge in range(self.graph.indptr[node], self.graph.indptr[node + 1]):
                if not self.graph.node_flags[node] & INTACT and self.graph.ports[edge] != CONTROL:
                    suffix = output_suffix(self.graph, self.graph.producers[edge], self.graph.ports[edge])
                    self.suffixes[edge] = self.catalog.words.intern(borrow(suffix.encode()))
        return 0


cpdef str output_suffix(Graph graph, node_t node, int32_t port):
    """What follows a node's name where a function body refers to this output."""
    cdef int32_t payload = graph.payloads[graph.check(node)]
    cdef int32_t sole_output = graph.catalog.ops[op_of(graph.catalog, payload)].sole_output
    cdef Span output = key_of(graph.catalog.words, sole_output)
    if graph.node_flags[node] & ARGUMENT:
        return ""
    if sole_output != EMPTY:
        return f":{(<const char*> output.data)[:output.size].decode()}:0"
    return graph.kind(node).output_suffix(port)


def emit(Graph graph not None, list trailer, Py_ssize_t splice_bytes, bint in_function=False):
    """The graph's nodes as fields of a GraphDef or FunctionDef, then `trailer`, as buffers to be joined.

    Spans of at least `splice_bytes` are not copied, but given as views of where they are.
    """
    cdef _Emitter emitter
    cdef Splice splice
    cdef Py_ssize_t size = 0
    emitters = []
    for start, end in [(0, graph.n_nodes)] if in_function else split_range(graph.n_nodes):
        emitter = _Emitter()
        emitter.graph, emitter.catalog, emitter.start, emitter.end = graph, graph.catalog, start, end
        emitter.node_tag = (3 if in_function else 1) << 3 | BYTES
        emitter.splice_bytes = max(splice_bytes, 1)
        emitters.append(emitter)
    if in_function:
        emitter.name_ports()
    for chunk in trailer:
        emitter.trailer.push_back(graph.catalog.arena.hold(chunk))

    run_all([part.run for part in emitters])
    cdef bytes data = PyBytes_FromStringAndSize(NULL, sum([(<_Emitter> part).offset for part in emitters]))
    advise_huge_pages(PyBytes_AS_STRING(data), len(data))
    for emitter in emitters:
        emitter.out = <uint8_t*> PyBytes_AS_STRING(data)
        emitter.offset, size = size, size + emitter.offset
    run_all([part.run for part in emitters])

    chunks, written = [], 0
    for emitter in emitters:
        for splice in emitter.splices:
            chunks += [memoryview(data)[written:splice.offset], graph.catalog.arena.view(splice.span)]
            written = splice.offset
    return [*chunks, memoryview(data)[written:]] if chunks else [data]
