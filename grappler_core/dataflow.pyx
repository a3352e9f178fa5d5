"""The facts of a graph's tensors, calling Python once per distinct (kind, input facts), not per node."""

cimport cython
from libc.stdint cimport int32_t, int64_t, uint8_t
from libcpp.unordered_map cimport unordered_map
from libcpp.vector cimport vector

from grappler_core.catalog cimport Catalog
from grappler_core.constants cimport FLOAT32, INT64, Small, read_small
from grappler_core.facts cimport Fact, join_facts
from grappler_core.flags cimport CONST, DIRECT_CALL, FED, MERGE, NAMES_FUNCTION
from grappler_core.graph cimport Graph, first_control, is_back_edge
from grappler_core.table cimport Arena, Table, find
from grappler_core.types cimport NONE, Span, edge_t, flags_t, node_t, span_of

import numpy as np

cdef enum:
    UNKNOWN = 0  # the id of the fact that says nothing, and of the outputs that are all so
    MAX_SWEEPS = 8  # over a graph with loops; after that nothing is known of any loop variable

    # Of the outputs of a node.
    HAS_ANONYMOUS_SIZE = 1
    HAS_KNOWN_VALUE = 2


@cython.final
cdef class Facts:
    """The result of one run."""

    cdef Dataflow dataflow
    cdef vector[int32_t] outputs  # by node

    def of(self, tensor):
        """The fact of (node, port). Nothing is known of a node that the graph lacks."""
        cdef size_t node
        cdef int32_t port
        node, port = tensor
        return self.dataflow.facts[self._id(node, port)]

    cdef inline int32_t _id(self, size_t node, int32_t port) noexcept:
        return self.dataflow.fact_at(self.outputs[node], port) if node < self.outputs.size() else UNKNOWN

    def group(self, Graph graph not None, const int32_t[::1] nodes, const int32_t[::1] ports, int32_t n_operands):
        """Sorts tensors by their node's kind, their port, their fact, and the facts of their node's first inputs.

        Returns one tensor of each group, and each tensor's group.
        """
        if nodes.shape[0] != ports.shape[0]:
            raise ValueError("each node needs a port")
        cdef int32_t[::1] groups = np.empty(nodes.shape[0], np.int32)
        cdef Table table = Table(Arena())
        cdef vector[int32_t] key
        cdef list firsts = []
        cdef Py_ssize_t index
        cdef node_t node
        cdef edge_t edge
        for index in range(nodes.shape[0]):
            node = graph.check(nodes[index])
            key.assign(1, graph.catalog.payloads[graph.payloads[node]].kind)
            key.push_back(ports[index])
            key.push_back(self._id(node, ports[index]))
            key.push_back(first_control(graph, node) - graph.indptr[node] if n_operands else 0)
            for edge in range(graph.indptr[node], graph.indptr[node] + min(key.back(), n_operands)):
                key.push_back(self._id(graph.producers[edge], graph.ports[edge]))
            groups[index] = table.intern(span_of(key.data(), key.size() * 4))
            if groups[index] == len(firsts):
                firsts.append((node, ports[index]))
        return firsts, np.asarray(groups)

    def fully_known(self, Graph graph not None, flags_t without):
        """The nodes, with none of these flags, that have an output whose every element is known."""
        cdef node_t node
        return [
            node
            for node in range(min(graph.n_nodes, <node_t> self.outputs.size()))
            if self.dataflow.traits[self.outputs[node]] & HAS_KNOWN_VALUE and not graph.node_flags[node] & without
        ]


@cython.final
cdef class _Individuals:
    cdef unordered_map[int64_t, int32_t] outputs  # by name and outputs


cdef Fact _fact_of(Small* tensor, Py_ssize_t max_elements):
    shape = tuple([tensor.shape[axis] for axis in range(tensor.rank)])
    if tensor.dtype == FLOAT32 or tensor.size > max_elements:
        return Fact(shape)
    if tensor.dtype == INT64:
        return Fact(shape, tuple([tensor.elements.int64[index] for index in range(tensor.size)]))
    return Fact(shape, tuple([tensor.elements.int32[index] for index in range(tensor.size)]))


cdef class Dataflow:
    """Interns facts and remembers every transfer, for all graphs of one catalog.

    `infer(op, attrs, facts)` gives the facts of an op's first outputs. A subclass supplies `declared`, for the
    `declaring_ops`, and `through_functions`.
    """

    cdef Catalog catalog
    cdef object infer
    cdef object declaring_ops
    cdef Py_ssize_t max_elements  # of a constant whose values are tracked
    cdef list facts
    cdef dict fact_ids
    cdef Table tuples  # of fact ids: the outputs of a node
    cdef vector[uint8_t] traits  # by tuple
    cdef Table transfers  # (kind, input fact ids) salted with FED or MERGE
    cdef vector[int32_t] transfer_results
    cdef dict individuals  # by Names

    def __init__(self, Catalog catalog not None, infer, declaring_ops, Py_ssize_t max_elements):
        cdef Arena arena = Arena()
        self.catalog, self.infer, self.declaring_ops = catalog, infer, declaring_ops
        self.max_elements = max_elements
        self.facts, self.fact_ids, self.individuals = [Fact()], {Fact(): UNKNOWN}, {}
        self.tuples, self.transfers = Table(arena), Table(arena)
        self._intern(())

    @classmethod
    def __class_getitem__(cls, _types):  # the stub is generic in the class of the kinds
        return cls

    def declared(self, kind, bint fed):
        """The facts of the outputs of a node whose attributes tell them."""
        raise NotImplementedError

    def through_functions(self, kind, inputs):
        """Those of a node that runs or names functions."""
        raise NotImplementedError

    def transfer(self, kind, list inputs not None, bint fed):
        """The facts of the outputs of such a node; fewer leave the rest unknown."""
        return self._transfer(self.catalog.checked_kind(kind), inputs, fed)

    cdef object _transfer(self, int32_t kind_id, list inputs, bint fed):
        cdef flags_t flags = self.catalog.kinds[kind_id].flags
        cdef Small tensor
        if flags & CONST and not (fed or inputs) and read_small(self.catalog, kind_id, &tensor):
            return (_fact_of(&tensor, self.max_elements),)  # most constants, and they need no object
        kind = self.catalog.kind_object(kind_id)
        if kind.n_inputs != len(inputs):
            return ()
        if flags & (DIRECT_CALL | NAMES_FUNCTION):
            return () if fed else self.through_functions(kind, inputs)
        if (op := kind.op) in self.declaring_ops:
            return self.declared(kind, fed)
        if fed:
            return ()
        return (kind.fact,) if flags & CONST else self.infer(op, kind.attrs, inputs)

    cdef inline int32_t fact_at(self, int32_t outputs, int32_t port) noexcept:
        if not 0 <= port < self.tuples.keys[outputs].size // 4:
            return UNKNOWN
        return (<const int32_t*> self.tuples.keys[outputs].data)[port]  # aligned: all this arena holds is such

    cdef list facts_of(self, int32_t outputs):
        return [self.facts[self.fact_at(outputs, port)] for port in range(self.tuples.keys[outputs].size // 4)]

    cdef int32_t _intern(self, facts) except -1:
        cdef vector[int32_t] ids
        cdef uint8_t traits = 0
        cdef Fact fact
        for fact in facts:
            if fact is None:
                raise TypeError("None is no Fact")
            ids.push_back(self.fact_ids.setdefault(fact, len(self.facts)))
            if ids.back() == len(self.facts):
                self.facts.append(fact)
            traits |= HAS_ANONYMOUS_SIZE * fact.has_anonymous_size() | HAS_KNOWN_VALUE * fact.has_known_value()
        cdef int32_t outputs = self.tuples.intern(span_of(ids.data(), ids.size() * 4))
        if <size_t> outputs == self.traits.size():
            self.traits.push_back(traits)
        return outputs

    cdef int32_t _apply(self, vector[int32_t]& key, int32_t salt) except -1:
        # key: a kind, then the ids of the input facts.
        cdef Span span = span_of(key.data(), key.size() * 4)
        cdef int32_t known = find(self.transfers, span, salt), outputs
        if known != NONE:
            return self.transfer_results[known]
        inputs = [self.facts[key[index]] for index in range(1, key.size())]
        outputs = self._intern([join_facts(inputs)] if salt == MERGE else self._transfer(key[0], inputs, salt == FED))
        if <size_t> self.transfers.intern(span, salt) == self.transfer_results.size():
            self.transfer_results.push_back(outputs)
        return outputs

    cdef int32_t _individual(self, _Individuals known, int32_t name, int32_t outputs) except -1:
        # Two nodes with equal input facts may still differ in a size, so each gets symbols of its own.
        if not self.traits[outputs] & HAS_ANONYMOUS_SIZE:
            return outputs
        cdef int32_t* found = &known.outputs[<int64_t> name << 32 | outputs]
        if found[0] == UNKNOWN:
            found[0] = self._intern([(<Fact> fact).with_symbols() for fact in self.facts_of(outputs)])
        return found[0]

    def run(self, Graph graph not None, dict given):
        """The facts of every tensor. `given` maps nodes to the facts of their outputs."""
        cdef Facts result = Facts()
        cdef vector[int32_t] fixed = vector[int32_t](graph.n_nodes, NONE)
        cdef vector[int32_t] joined = vector[int32_t](graph.n_nodes, NONE)  # a loop's Merge only ever widens
        cdef node_t node
        if graph.catalog is not self.catalog:
            raise ValueError("the graph is of another model")
        for node, facts in given.items():
            fixed[graph.check(node)] = self._intern(facts)
        result.dataflow = self
        result.outputs.assign(graph.n_nodes, NONE)
        for _ in range(MAX_SWEEPS):
            if self._sweep(graph, result.outputs, fixed, joined):
                return result
        for node in range(graph.n_nodes):
            if joined[node] != NONE:
                fixed[node] = UNKNOWN
        self._sweep(graph, result.outputs, fixed, joined)
        return result

    cdef bint _sweep(self, Graph graph, vector[int32_t]& outputs, vector[int32_t]& fixed,
                     vector[int32_t]& joined) except -1:
        # Returns whether the facts are final: the graph has no loop, or the sweep changed none.
        cdef _Individuals individuals = self.individuals.setdefault(graph.names, _Individuals())
        cdef vector[int32_t] key
        cdef node_t node, producer
        cdef edge_t edge
        cdef int32_t found, salt
        cdef bint changed = False, any_loop = False, in_loop
        for node in range(graph.n_nodes):
            found = fixed[node]
            if found == NONE:
                salt = FED if graph.node_flags[node] & FED else graph.node_flags[node] & MERGE
                in_loop = False
                key.assign(1, graph.catalog.payloads[graph.payloads[node]].kind)
                for edge in range(graph.indptr[node], first_control(graph, node)):
                    producer = graph.producers[edge]
                    in_loop |= is_back_edge(graph.node_flags[producer], graph.node_flags[node])
                    if outputs[producer] != NONE:
                        key.push_back(self.fact_at(outputs[producer], graph.ports[edge]))
                if in_loop and joined[node] != NONE:
                    key.push_back(self.fact_at(joined[node], 0))
                found = self._apply(key, salt)
                if in_loop:
                    joined[node] = found
                    any_loop = True
            found = self._individual(individuals, graph.name_ids[node], found)
            changed |= found != outputs[node]
            outputs[node] = found
        return not (any_loop and changed)
