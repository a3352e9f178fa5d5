"""Serialized nodes to a Graph, without decoding any attribute."""

cimport cython
from libc.stdint cimport INT32_MAX, int32_t, uint8_t, uint32_t
from libcpp.vector cimport vector

from grappler_core.builder cimport Builder
from grappler_core.catalog cimport EMPTY, Catalog, op_of, traits_of
from grappler_core.flags cimport ARGUMENT, EFFECT, FETCHABLE, NAMED
from grappler_core.graph cimport Graph, Names
from grappler_core.parse cimport Parser, RawPayload, Reference
from grappler_core.table cimport advise_huge_pages, copy_into, expect, keep_freed_memory, key_of, probe
from grappler_core.types cimport CONTROL, NONE, Span, borrow, edge_t, equal, flags_t, node_t, prefetch, span_of, to_text
from grappler_core.wire cimport BYTES, Field, check_utf8, next_field

from grappler_core.errors import StructureError
from grappler_core.parallel import run_all, split_range

cdef enum:
    GRAPH_NODE = 1 << 3 | BYTES
    FUNCTION_NODE = 3 << 3 | BYTES
    PREFETCH_BYTES = 2048
    PREFETCH_REFERENCES = 8
    LARGE_GRAPH_BYTES = 1 << 20
    TYPICAL_NODE_BYTES = 64
    MAX_NODES_EXPECTED = 1 << 22


@cython.final
cdef class NodeIndex:
    """Where the nodes of a serialized GraphDef or FunctionDef are. It serves for one scan."""

    cdef object data
    cdef vector[Span] sources
    cdef readonly list others  # the runs of other fields, as slices of the data

    def __init__(self, data, bint in_function=False):
        cdef const uint8_t[::1] view = data
        cdef Span rest = span_of(&view[0] if view.shape[0] else NULL, view.shape[0])
        cdef const uint8_t* start = rest.data
        cdef uint32_t node_tag = FUNCTION_NODE if in_function else GRAPH_NODE
        cdef vector[Span] runs
        cdef Field field
        cdef Span run
        with nogil:
            if rest.size > LARGE_GRAPH_BYTES:
                keep_freed_memory()
            self.sources.reserve(min(rest.size // TYPICAL_NODE_BYTES, <Py_ssize_t> MAX_NODES_EXPECTED))
            advise_huge_pages(self.sources.data(), self.sources.capacity() * sizeof(Span))
            while next_field(&rest, &field):
                prefetch(rest.data + PREFETCH_BYTES)
                prefetch(rest.data + PREFETCH_BYTES + 64)
                if field.tag == node_tag:
                    self.sources.push_back(field.whole)
                    if field.body.size == 0 and not in_function:  # the scan refuses it, so spare the memory
                        break
                elif runs.size() and runs.back().data + runs.back().size == field.whole.data:
                    runs[runs.size() - 1] = span_of(runs.back().data, runs.back().size + field.whole.size)
                else:
                    runs.push_back(field.whole)
        self.data = data
        self.others = []
        for run in runs:
            self.others.append(memoryview(data)[run.data - start:run.data - start + run.size])


@cython.final
cdef class _Scanner:
    """While scanning, a node's id is its name's."""

    cdef Catalog catalog
    cdef Names names
    cdef Builder builder
    cdef bint in_function
    cdef vector[uint32_t] name_hashes
    cdef list parsers
    cdef node_t n_signature_nodes

    def __cinit__(self, Catalog catalog not None, NodeIndex index not None, bint in_function, node_t n_signature_nodes):
        cdef size_t n_nodes = n_signature_nodes + index.sources.size()
        cdef Parser parser
        if n_nodes >= INT32_MAX:
            raise StructureError("the graph has more than 2**31 nodes")
        catalog.arena.hold(index.data)
        self.catalog, self.names, self.builder = catalog, Names(catalog.arena), Builder()
        self.in_function, self.n_signature_nodes = in_function, n_signature_nodes
        self.names.sources.swap(index.sources)
        self.names.sources.insert(self.names.sources.begin(), <size_t> n_signature_nodes, span_of(NULL, 0))
        self.names.reserve(n_nodes)
        self.names.keys.resize(n_nodes)
        self.name_hashes.resize(n_nodes)
        self.builder.resize(n_nodes)
        self.parsers = []
        for start, end in split_range(n_nodes - n_signature_nodes):
            parser = Parser()
            parser.names, parser.builder, parser.in_function = self.names, self.builder, in_function
            parser.name_hashes = self.name_hashes.data()
            parser.prepare(n_signature_nodes + start, n_signature_nodes + end)
            self.parsers.append(parser)

    cdef int set_signature_node(self, node_t node, str name, kind, inputs) except -1:
        cdef Parser parser = self.parsers[0]
        parser.set_name(node, self._lasting(name))
        self.builder.payloads[node] = self.catalog.compose(self.catalog.checked_kind(kind), EMPTY, EMPTY, EMPTY)
        self.builder.node_flags[node] = traits_of(self.catalog, self.builder.payloads[node])
        self.builder.indptr[node] = parser.producers.size()
        for text in inputs:
            parser.add_input(node, self._lasting(text))
        return 0

    cdef Span _lasting(self, str text) except *:
        encoded = text.encode()
        cdef Span span = borrow(encoded)
        copy_into(self.catalog.arena, &span)
        return span

    cdef Graph scan(self, flags_t root_mask):
        cdef Parser parser
        cdef node_t repeated
        cdef edge_t first_edge
        run_all([part.run for part in self.parsers])
        with nogil:
            repeated = self.names.index_keys(self.name_hashes.data())
        for parser in self.parsers:
            self._adopt_nodes(parser)
        if repeated != NONE:
            raise StructureError(f"duplicate node name {to_text(key_of(self.names, repeated))!r}")
        self.builder.reserve_edges(sum([(<Parser> part).producers.size() for part in self.parsers]))
        for parser in self.parsers:
            first_edge = self.builder.producers.size()
            self._adopt_edges(parser, first_edge)
            self._resolve(parser, first_edge)
        return self.builder.build(self.catalog, self.names, root_mask)

    cdef int _adopt_nodes(self, Parser parser) except -1:
        cdef vector[int32_t] payloads
        cdef vector[flags_t] traits
        cdef RawPayload raw
        cdef node_t node
        cdef int32_t own_id
        for raw in parser.payloads:
            payloads.push_back(
                self.catalog.intern_scanned(self.catalog.intern_op(raw.op), raw.fields, self.in_function)
            )
            traits.push_back(traits_of(self.catalog, payloads.back()))
            if raw.op.size == 0 and self.names.keys[raw.first_node].size:
                raise StructureError(f"node {to_text(key_of(self.names, raw.first_node))!r} has no op")
        for node in range(parser.start, parser.end):
            if self.names.keys[node].size == 0:
                raise StructureError(f"node number {node - self.n_signature_nodes + 1} has no name")
            own_id = self.builder.payloads[node]
            self.builder.payloads[node] = payloads[own_id]
            self.builder.node_flags[node] = self.builder.node_flags[node] | traits[own_id]
        return 0

    cdef int _adopt_edges(self, Parser parser, edge_t first_edge) except -1:
        cdef node_t node
        for node in range(parser.start, parser.end):
            self.builder.indptr[node] = self.builder.indptr[node] + first_edge
        self.builder.producers.insert(self.builder.producers.end(), parser.producers.begin(), parser.producers.end())
        self.builder.ports.insert(self.builder.ports.end(), parser.ports.begin(), parser.ports.end())
        return 0

    cdef int _resolve(self, Parser parser, edge_t first_edge) except -1:
        cdef Reference reference
        cdef node_t producer
        cdef size_t index
        for index in range(parser.references.size()):
            if index + PREFETCH_REFERENCES < parser.references.size():
                expect(self.names, parser.references[index + PREFETCH_REFERENCES].hash)
            reference = parser.references[index]
            reference.edge += first_edge
            producer = probe(self.names, reference.producer, 0, reference.hash)
            if producer == NONE:
                self._fail_reference(reference, "which is missing from the graph")
            self.builder.producers[reference.edge] = producer
            self.builder.may_be_unsorted |= producer >= reference.consumer
            if self.in_function and self.builder.ports[reference.edge] != CONTROL:
                self.builder.ports[reference.edge] = self._port_in_function(reference, producer)
        return 0

    cdef int32_t _port_in_function(self, Reference reference, node_t producer) except -1:
        cdef int32_t payload = self.builder.payloads[producer], index = self.builder.ports[reference.edge]
        cdef int32_t sole_output = self.catalog.ops[op_of(self.catalog, payload)].sole_output
        if self.builder.node_flags[producer] & ARGUMENT:
            if index == 0 and reference.output.size == 0:
                return 0
        elif sole_output != EMPTY:
            if index == 0 and equal(reference.output, key_of(self.catalog.words, sole_output)):
                return 0
        else:
            ports = self.catalog.kind_object(self.catalog.payloads[payload].kind).ports_of(to_text(reference.output))
            if index < len(ports):
                return ports[index]
        return self._fail_reference(reference, "which is no known output")

    cdef int _fail_reference(self, Reference reference, str why) except -1:
        check_utf8(reference.text)
        consumer = to_text(key_of(self.names, reference.consumer))
        raise StructureError(f"node {consumer!r} has the input {to_text(reference.text)!r}, {why}")


def scan_graph(Catalog catalog, NodeIndex index):
    """The nodes of a GraphDef."""
    return (<_Scanner> _Scanner(catalog, index, False, 0)).scan(NAMED | FETCHABLE)


def scan_body(Catalog catalog, NodeIndex index, list signature_nodes):
    """The nodes of a valid FunctionDef whose references all name single tensors.

    `signature_nodes` are (name, kind, inputs) of its arguments and results. They take the first name ids.
    """
    cdef _Scanner scanner = _Scanner(catalog, index, True, len(signature_nodes))
    for node, (name, kind, inputs) in enumerate(signature_nodes):
        scanner.set_signature_node(node, name, kind, inputs)
    return scanner.scan(NAMED | FETCHABLE | EFFECT)
