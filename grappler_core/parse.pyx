"""The part of scanning that is per node, and needs no shared table: several threads do it at once."""

cimport cython
from libc.stdint cimport INT32_MAX, int32_t, int64_t, uint8_t, uint32_t, uint64_t
from libc.string cimport memchr, memcpy
from libcpp.string cimport string

from grappler_core.catalog cimport MAX_SHARED_BYTES
from grappler_core.flags cimport INTACT
from grappler_core.table cimport Arena, Key, copy_into, hash_of, key_of
from grappler_core.types cimport CONTROL, NONE, Span, equal, node_t, prefetch, span_of
from grappler_core.wire cimport NODE_INPUT, NODE_NAME, NODE_OP, Field, check_utf8, next_field, next_short_field

cdef enum:
    MAX_RECENT = 4096  # entries of each cache, which then fits the processor's own
    PREFETCH_BYTES = 1024


cdef inline bint _is_digit(uint8_t byte) noexcept nogil:
    return <uint8_t> (byte - c"0") < 10


cdef inline bint _may_have_port(Span text) noexcept nogil:
    # Most names end in a few digits, and walking those defeats branch prediction. So test 8 bytes at once.
    cdef uint64_t tail
    if text.size < 8:
        return True
    memcpy(&tail, text.data + text.size - 8, 8)
    tail ^= 0x3A3A3A3A3A3A3A3AULL  # a colon becomes a zero byte
    return (tail - 0x0101010101010101ULL) & ~tail & 0x8080808080808080ULL or _is_digit(text.data[text.size - 8])


cdef int64_t _take_port(Span* text) noexcept nogil:
    # Removes a trailing ":<digits>" and returns its number, or NONE.
    cdef Py_ssize_t start = text.size, index
    cdef int64_t port = 0
    while start > 0 and text.size - start < 10 and _is_digit(text.data[start - 1]):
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
cdef class Parser:
    """Reads nodes `start` to `end` of `names.sources` into those rows of `names`, `name_hashes` and `builder`.

    A row's payload and first edge are indices into the parser's own `payloads` and `producers`. Two caches
    catch the payloads that repeat and the producers that are near; the other inputs become `references`.
    """

    cdef int prepare(self, node_t start, node_t end) except -1:
        cdef size_t n_recent = 16
        while n_recent < MAX_RECENT and n_recent < 4 * <size_t> (end - start):
            n_recent *= 2
        self.start, self.end, self.recent_mask = start, end, n_recent - 1
        self.recent_nodes.assign(n_recent, NONE)
        self.recent_payloads.assign(n_recent, NONE)
        self.producers.reserve(2 * <size_t> (end - start))
        self.ports.reserve(2 * <size_t> (end - start))
        self.arena = Arena()
        self.names.arena.buffers.append(self.arena)
        return 0

    def run(self):
        cdef node_t node
        with nogil:
            for node in range(self.start, self.end):
                self._parse(node)

    cdef int _parse(self, node_t node) except -1 nogil:
        # Every writer puts name, op, data inputs, control inputs and the rest in this order.
        cdef Span rest = self.names.sources[node], name, op
        cdef Field field = Field(0, 0, rest, rest)
        cdef size_t n_edges = self.producers.size(), n_references = self.references.size()
        cdef bint is_regular = False, control_seen = False
        prefetch(rest.data + PREFETCH_BYTES)
        self.builder.indptr[node] = n_edges
        self.builder.node_flags[node] = INTACT
        next_field(&rest, &field)
        rest = field.body
        if rest.size and rest.data[0] == NODE_NAME and next_field(&rest, &field, 1):
            name = field.body
            is_regular = next_short_field(&rest, &field) and field.tag == NODE_OP
            op = field.body
        while is_regular and rest.size and rest.data[0] == NODE_INPUT:
            next_field(&rest, &field, 1)
            is_regular = _is_control(field.body) or not control_seen
            control_seen = _is_control(field.body)
            self.add_input(node, field.body)
        cdef Span fields = rest
        while is_regular and next_field(&rest, &field, 1):
            is_regular = field.tag >> 3 > NODE_INPUT >> 3
        if not is_regular:
            self.producers.resize(n_edges)
            self.ports.resize(n_edges)
            self.references.resize(n_references)
            self._parse_irregular(node, &name, &op, &fields)
        check_utf8(name)
        self.set_name(node, name)
        self.builder.payloads[node] = self._raw_payload(node, op, fields)
        return 0

    cdef int _parse_irregular(self, node_t node, Span* name, Span* op, Span* fields) except -1 nogil:
        cdef Span rest = self.names.sources[node], body
        cdef Field field = Field(0, 0, rest, rest)
        cdef string gathered
        cdef bint control_seen = False
        next_field(&rest, &field)
        rest = body = field.body
        name[0] = op[0] = span_of(NULL, 0)
        while next_field(&rest, &field, 1):
            if field.tag == NODE_NAME or field.tag == NODE_OP:
                check_utf8(field.body)  # even if a later one overrides it
                (name if field.tag == NODE_NAME else op)[0] = field.body
            elif field.tag != NODE_INPUT:
                gathered.append(<const char*> field.whole.data, field.whole.size)
            elif _is_control(field.body):
                control_seen = True
            else:
                self.add_input(node, field.body)
                if control_seen:  # TensorFlow would refuse that order, so the node is written anew
                    self.builder.node_flags[node] = 0
        while control_seen and next_field(&body, &field, 1):
            if field.tag == NODE_INPUT and _is_control(field.body):
                self.add_input(node, field.body)
        fields[0] = span_of(gathered.data(), gathered.size())
        return copy_into(self.arena, fields)

    cdef int32_t _raw_payload(self, node_t node, Span op, Span fields) except -1 nogil:
        cdef int32_t* recent
        cdef int32_t op_summary
        if op.size and fields.size <= MAX_SHARED_BYTES:
            op_summary = <uint8_t> op.size << 16 | op.data[0] << 8 | op.data[op.size - 1]  # a clash is only a miss
            recent = &self.recent_payloads[hash_of(self.names, fields, op_summary) & self.recent_mask]
            if recent[0] != NONE and equal(self.payloads[recent[0]].op, op):
                if equal(self.payloads[recent[0]].fields, fields):
                    return recent[0]
            recent[0] = self.payloads.size()
        self.payloads.push_back(RawPayload(op, fields, node))
        return <int32_t> self.payloads.size() - 1

    cdef void set_name(self, node_t node, Span name) noexcept nogil:
        cdef uint32_t hash = hash_of(self.names, name, 0)
        self.names.keys[node] = Key(name.data, <int32_t> name.size, 0)
        self.name_hashes[node] = hash
        self.recent_nodes[hash & self.recent_mask] = node

    cdef int add_input(self, node_t node, Span text) except -1 nogil:
        cdef Span name = text, output = span_of(NULL, 0)
        cdef int64_t port = _take_port(&name) if _may_have_port(text) else NONE
        cdef const uint8_t* colon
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
        cdef uint32_t hash
        cdef node_t producer = node - 1  # most often, and then no hash is needed
        if self.in_function or node == self.start or not equal(key_of(self.names, producer), name):
            hash = hash_of(self.names, name, 0)
            producer = self.recent_nodes[hash & self.recent_mask]
            if producer == NONE or self.in_function or not equal(key_of(self.names, producer), name):
                self.references.push_back(Reference(node, self.producers.size(), hash, text, name, output))
        self.producers.push_back(producer)
        self.ports.push_back(<int32_t> port)
        return 0
