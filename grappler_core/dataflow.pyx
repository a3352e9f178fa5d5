"""Forward dataflow over a graph, calling Python once per distinct (kind, input facts), not per node."""

cimport cython
from libc.stdint cimport int32_t, int64_t
from libcpp.vector cimport vector

from grappler_core.flags cimport FED, MERGE
from grappler_core.graph cimport Graph, first_control, is_back_edge
from grappler_core.table cimport Arena, Table, find
from grappler_core.types cimport NONE, Span, edge_t, flags_t, node_t, span_of

cdef enum:
    UNKNOWN = 0  # the id of the fact that says nothing, and of the outputs that are all so
    MAX_SWEEPS = 8  # over a graph with loops; after that nothing is known of any loop variable


@cython.final
cdef class Facts:
    """The result of one run."""

    cdef Dataflow dataflow
    cdef vector[int32_t] outputs  # by node

    @classmethod
    def __class_getitem__(cls, _types):  # the stub is generic in the class of a fact
        return cls

    def of(self, tensor):
        """The fact of (node, port). Nothing is known of a node that the graph lacks."""
        cdef size_t node
        cdef int32_t port
        node, port = tensor
        return self.dataflow.facts[self.dataflow.fact_at(self.outputs[node], port) if node < self.outputs.size() else 0]

    def select(self, Graph graph not None, flags_t without, predicate):
        """The nodes, with none of these flags, that have an output whose fact satisfies `predicate`."""
        cdef dict answers = {}
        cdef node_t node
        nodes = []
        for node in range(min(graph.n_nodes, <node_t> self.outputs.size())):
            if graph.node_flags[node] & without:
                continue
            outputs = self.outputs[node]
            if outputs not in answers:
                answers[outputs] = any(map(predicate, self.dataflow.facts_of(outputs)))
            if answers[outputs]:
                nodes.append(node)
        return nodes


cdef class Dataflow:
    """Interns facts, which are hashable, and remembers every transfer, for all graphs of one catalog.

    A subclass supplies `transfer`, `join` and `individualize`.
    """

    cdef list facts
    cdef dict fact_ids
    cdef Table tuples  # of fact ids: the outputs of a node
    cdef Table transfers  # (kind, input fact ids) salted with FED or MERGE
    cdef vector[int32_t] transfer_results
    cdef list generic  # by tuple: whether `individualize` has work to do on it
    cdef dict individuals  # by Names, then (name, tuple)

    def __init__(self, unknown):
        cdef Arena arena = Arena()
        self.facts, self.fact_ids, self.generic, self.individuals = [unknown], {unknown: UNKNOWN}, [], {}
        self.tuples, self.transfers = Table(arena), Table(arena)
        self._intern(())

    @classmethod
    def __class_getitem__(cls, _types):
        return cls

    def transfer(self, kind, inputs, bint fed):
        """The facts of the outputs of such a node; fewer leave the rest unknown."""
        raise NotImplementedError

    def join(self, facts):
        """What holds whichever of these does."""
        raise NotImplementedError

    def is_generic(self, fact):
        raise NotImplementedError

    def individualize(self, fact):
        """A generic fact as it holds of one node: two nodes with equal input facts may still differ."""
        raise NotImplementedError

    cdef inline int32_t fact_at(self, int32_t outputs, int32_t port) noexcept:
        if not 0 <= port < self.tuples.keys[outputs].size // 4:
            return UNKNOWN
        return (<const int32_t*> self.tuples.keys[outputs].data)[port]  # aligned: all this arena holds is such

    cdef list facts_of(self, int32_t outputs):
        return [self.facts[self.fact_at(outputs, port)] for port in range(self.tuples.keys[outputs].size // 4)]

    cdef int32_t _intern(self, facts) except -1:
        cdef vector[int32_t] ids
        for fact in facts:
            ids.push_back(self.fact_ids.setdefault(fact, len(self.facts)))
            if ids.back() == len(self.facts):
                self.facts.append(fact)
        cdef int32_t outputs = self.tuples.intern(span_of(ids.data(), ids.size() * 4))
        if outputs == len(self.generic):
            self.generic.append(any([self.is_generic(fact) for fact in facts]))
        return outputs

    cdef int32_t _apply(self, Graph graph, vector[int32_t]& key, int32_t salt) except -1:
        # key: a kind, then the ids of the input facts.
        cdef Span span = span_of(key.data(), key.size() * 4)
        cdef int32_t known = find(self.transfers, span, salt), outputs
        if known != NONE:
            return self.transfer_results[known]
        inputs = [self.facts[key[index]] for index in range(1, key.size())]
        if salt == MERGE:
            outputs = self._intern([self.join(inputs)])
        else:
            outputs = self._intern(self.transfer(graph.catalog.kind_object(key[0]), inputs, salt == FED))
        if <size_t> self.transfers.intern(span, salt) == self.transfer_results.size():
            self.transfer_results.push_back(outputs)
        return outputs

    cdef int32_t _individual(self, dict known, int32_t name, int32_t outputs) except -1:
        if not self.generic[outputs]:
            return outputs
        key = <int64_t> name << 32 | outputs
        if key not in known:
            known[key] = self._intern([self.individualize(fact) for fact in self.facts_of(outputs)])
        return known[key]

    def run(self, Graph graph not None, dict given):
        """The facts of every tensor. `given` maps nodes to the facts of their outputs."""
        cdef Facts result = Facts()
        cdef vector[int32_t] fixed = vector[int32_t](graph.n_nodes, NONE)
        cdef vector[int32_t] joined = vector[int32_t](graph.n_nodes, NONE)  # a loop's Merge only ever widens
        cdef node_t node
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
        cdef dict individuals = self.individuals.setdefault(graph.names, {})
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
                found = self._apply(graph, key, salt)
                if in_loop:
                    joined[node] = found
                    any_loop = True
            found = self._individual(individuals, graph.name_ids[node], found)
            changed |= found != outputs[node]
            outputs[node] = found
        return not (any_loop and changed)
