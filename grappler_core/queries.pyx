"""Questions about a whole graph that a sweep answers."""

from libc.stdint cimport int32_t, int64_t, uint8_t, uint64_t
from libc.string cimport memchr, memcmp
from libcpp.string cimport string
from libcpp.vector cimport vector

from grappler_core.catalog cimport op_of
from grappler_core.flags cimport ALIASES, COLOCATED, CONST, FED, GATES, PURE
from grappler_core.graph cimport Graph, device_of, first_control
from grappler_core.table cimport find, key_of
from grappler_core.types cimport NONE, Span, edge_t, flags_t, node_t, span_of
from grappler_core.wire cimport Field, next_field

import numpy as np

ctypedef fused marks_t:
    uint8_t
    uint64_t

cdef enum:
    LOCATION_PREFIX_BYTES = 5  # "loc:@"


def matching(Graph graph not None, dict producer_ops):
    """The nodes whose op is a key, with a data input from one of its ops; None asks for no input."""
    cdef list by_op = [producer_ops.get(op, False) for op in graph.catalog.op_names]
    cdef node_t node
    cdef edge_t edge
    nodes = []
    for node in range(graph.n_nodes):
        wanted = by_op[op_of(graph.catalog, graph.payloads[node])]
        if wanted is None:
            nodes.append(node)
        elif wanted is not False:
            for edge in range(graph.indptr[node], first_control(graph, node)):
                if graph.catalog.op_name(graph.payloads[graph.producers[edge]]) in <frozenset?> wanted:
                    nodes.append(node)
                    break
    return nodes


def constant_cone(Graph graph not None):
    """The pure nodes, in order, that compute from unfed constants alone."""
    cdef vector[uint8_t] constant = vector[uint8_t](graph.n_nodes)
    cdef node_t node
    cdef edge_t edge, end
    nodes = []
    for node in range(graph.n_nodes if graph.any_flags & CONST else 0):
        if graph.node_flags[node] & (PURE | FED | GATES) != PURE:
            continue
        end = first_control(graph, node)
        edge = graph.indptr[node]
        while edge < end and constant[graph.producers[edge]]:
            edge += 1
        if edge == end > graph.indptr[node]:
            nodes.append(node)
        constant[node] = edge == end > graph.indptr[node] or graph.node_flags[node] & CONST != 0
    return nodes


def sharing_buffers_with(Graph graph not None, flags_t flags):
    """The nodes whose output buffer may reach a node with any of these flags."""
    cdef vector[uint8_t] reached = vector[uint8_t](graph.n_nodes)
    cdef vector[node_t] stack = graph.having(flags)
    cdef node_t node
    cdef edge_t edge
    while not stack.empty():
        node = stack.back()
        stack.pop_back()
        for edge in range(graph.indptr[node], first_control(graph, node)):
            if not reached[graph.producers[edge]] and graph.node_flags[graph.producers[edge]] & ALIASES:
                stack.push_back(graph.producers[edge])
            reached[graph.producers[edge]] = True
    return [node for node in range(graph.n_nodes) if reached[node]]


def downstream_of(Graph graph not None, list nodes):
    """For each node, whether it is one of these or comes after one, within one pass through a loop."""
    cdef bytearray reached = bytearray(graph.n_nodes)
    cdef node_t node
    cdef edge_t edge
    for node in nodes:
        reached[graph.check(node)] = True
    for node in range(graph.n_nodes):
        for edge in range(graph.indptr[node], graph.indptr[node + 1]):
            reached[node] |= reached[graph.producers[edge]]
    return reached


def spans_devices(Graph graph not None):
    cdef node_t node
    for node in range(1, graph.n_nodes):
        if device_of(graph, node) != device_of(graph, 0):
            return True
    return False


def colocated_with_missing(Graph graph not None):
    """The nodes that are colocated with a name that the graph lacks."""
    cdef Field strings, item
    cdef Span value
    cdef node_t node
    cdef int32_t name
    nodes = []
    for node in graph.having(COLOCATED):
        value = key_of(graph.catalog.words, graph.catalog.payloads[graph.payloads[node]].colocation)
        if not next_field(&value, &strings) or strings.tag != 0x0A:
            continue
        while next_field(&strings.body, &item):
            if item.tag == 0x12 and item.body.size >= LOCATION_PREFIX_BYTES:
                item.body = span_of(item.body.data + LOCATION_PREFIX_BYTES, item.body.size - LOCATION_PREFIX_BYTES)
                name = find(graph.names, item.body)
                if name == NONE or graph.named(name) == NONE:
                    nodes.append(node)
                    break
    return nodes


def op_ids(Graph graph not None):
    """The catalog's op names, and each node's index among them."""
    cdef int64_t[::1] ids = np.empty(graph.n_nodes, np.int64)
    cdef node_t node
    for node in range(graph.n_nodes):
        ids[node] = op_of(graph.catalog, graph.payloads[node])
    return list(graph.catalog.op_names), np.asarray(ids)


def kind_ids(Graph graph not None):
    cdef int64_t[::1] ids = np.empty(graph.n_nodes, np.int64)
    cdef node_t node
    for node in range(graph.n_nodes):
        ids[node] = graph.catalog.payloads[graph.payloads[node]].kind
    return np.asarray(ids)


cdef bint _has_scope(Span name, const vector[string]& endings) noexcept nogil:
    cdef const char* start = <const char*> name.data
    cdef const char* slash = <const char*> memchr(start, c"/", name.size)
    cdef const char* end
    cdef size_t index
    cdef Py_ssize_t size
    while slash != NULL:
        end = slash
        while end > start and c"0" <= (end - 1)[0] <= c"9":
            end -= 1
        end = end - 1 if start < end < slash and (end - 1)[0] == c"_" else slash
        for index in range(endings.size()):
            size = endings[index].size()
            if end - start >= size and (end - 1)[0] == endings[index].data()[size - 1]:
                if memcmp(end - size, endings[index].data(), size) == 0:
                    return True
        slash = <const char*> memchr(slash + 1, c"/", start + name.size - slash - 1)
    return False


def in_scope_ending(Graph graph not None, list endings not None):
    """For each node, whether one of its name scopes has one of these endings, a number such as `_1` aside."""
    cdef uint8_t[::1] found = np.zeros(graph.n_nodes, np.uint8)
    cdef vector[string] texts = [ending for ending in endings if ending]
    cdef node_t node
    for node in range(graph.n_nodes):
        found[node] = _has_scope(key_of(graph.names, graph.name_ids[node]), texts)
    return np.asarray(found).view(bool)


def constant_sizes(Graph graph not None):
    """(encoded bytes, node) of each Const."""
    cdef node_t node
    cdef list sizes = []
    for node in range(graph.n_nodes):
        if graph.node_flags[node] & CONST:
            kind = graph.catalog.kinds[graph.catalog.payloads[graph.payloads[node]].kind]
            sizes.append((kind.head.size + kind.bulk.size, node))
    return sizes


cdef void _spread(
    const vector[edge_t]& indptr, const vector[node_t]& targets, marks_t[::1] marks, const uint8_t[::1] barred,
    bint is_forward,
) noexcept nogil:
    # One sweep. Only a mark that takes a loop's back edge reaches a node already passed, which is then stacked. A node
    # is stacked at most once for each bit: O(bits * edges) at worst.
    cdef vector[node_t] stack
    cdef node_t step, front, node, target, n_nodes = marks.shape[0]
    cdef edge_t edge
    for step in range(n_nodes):
        node = front = step if is_forward else n_nodes - 1 - step
        while marks[node]:
            for edge in range(indptr[node], indptr[node + 1]):
                target = targets[edge]
                if marks[node] & ~marks[target] and not barred[target]:
                    marks[target] |= marks[node]
                    if target <= front if is_forward else target >= front:
                        stack.push_back(target)
            if stack.empty():
                break
            node = stack.back()
            stack.pop_back()


cdef class Paths:
    """Where the chosen edges of a graph lead, around loops too. Sets of nodes are boolean arrays."""

    cdef node_t n_nodes
    cdef vector[edge_t] fanin_ptr, fanout_ptr
    cdef vector[node_t] fanin, fanout

    def __init__(self, Graph graph not None, chosen):
        cdef const uint8_t[::1] is_chosen = np.ascontiguousarray(chosen, bool).view(np.uint8)
        cdef node_t node, producer
        cdef edge_t edge
        if is_chosen.shape[0] != graph.indptr[graph.n_nodes]:
            raise ValueError("each edge needs an entry")
        self.n_nodes = graph.n_nodes
        self.fanin_ptr.assign(graph.n_nodes + 1, 0)
        self.fanout_ptr.assign(graph.n_nodes + 2, 0)
        self.fanin.clear()
        self.fanin.reserve(is_chosen.shape[0])
        for node in range(graph.n_nodes):
            for edge in range(graph.indptr[node], graph.indptr[node + 1]):
                if is_chosen[edge]:
                    self.fanin.push_back(graph.producers[edge])
                    self.fanout_ptr[graph.producers[edge] + 2] += 1
            self.fanin_ptr[node + 1] = self.fanin.size()
        for node in range(graph.n_nodes):
            self.fanout_ptr[node + 2] += self.fanout_ptr[node + 1]
        self.fanout.resize(self.fanin.size())
        for node in range(graph.n_nodes):
            for edge in range(self.fanin_ptr[node], self.fanin_ptr[node + 1]):
                producer = self.fanin[edge]
                self.fanout[self.fanout_ptr[producer + 1]] = node
                self.fanout_ptr[producer + 1] += 1

    cdef uint8_t[::1] _copy(self, nodes):
        copy = np.zeros(self.n_nodes, bool)
        if nodes is not None:
            copy[:] = nodes
        return copy.view(np.uint8)

    def after(self, nodes, barred=None):
        """These nodes and all that they lead to, without entering a barred one."""
        cdef uint8_t[::1] marks = self._copy(nodes)
        if np.any(nodes):
            _spread(self.fanout_ptr, self.fanout, marks, self._copy(barred), True)
        return np.asarray(marks).view(bool)

    def before(self, nodes, barred=None):
        """These nodes and all that lead to them, without entering a barred one."""
        cdef uint8_t[::1] marks = self._copy(nodes)
        if np.any(nodes):
            _spread(self.fanin_ptr, self.fanin, marks, self._copy(barred), False)
        return np.asarray(marks).view(bool)

    def before_each(self, list nodes):
        """For each node, a word whose bit i says that it leads to nodes[i]."""
        words = np.zeros(self.n_nodes, np.uint64)
        words[nodes] = np.uint64(1) << np.arange(len(nodes), dtype=np.uint64)
        cdef uint64_t[::1] marks = words
        _spread(self.fanin_ptr, self.fanin, marks, self._copy(None), False)
        return words

    def readers(self, nodes):
        """Those that read one of these."""
        return self._neighbours(self.fanout_ptr, self.fanout, nodes)

    def read_by(self, nodes):
        """Those that one of these reads."""
        return self._neighbours(self.fanin_ptr, self.fanin, nodes)

    cdef _neighbours(self, const vector[edge_t]& indptr, const vector[node_t]& targets, nodes):
        cdef uint8_t[::1] given = self._copy(nodes), found = self._copy(None)
        cdef node_t node
        cdef edge_t edge
        for node in range(self.n_nodes if np.any(nodes) else 0):
            if given[node]:
                for edge in range(indptr[node], indptr[node + 1]):
                    found[targets[edge]] = True
        return np.asarray(found).view(bool)

    def heaviest(self, weights):
        """For each node, the greatest sum of weights along a path that ends in it and takes no back edge."""
        result = np.empty(self.n_nodes, np.int64)
        result[:] = weights
        cdef int64_t[::1] sums = result
        cdef int64_t best
        cdef node_t node
        cdef edge_t edge
        for node in range(self.n_nodes):
            best = 0
            for edge in range(self.fanin_ptr[node], self.fanin_ptr[node + 1]):
                if self.fanin[edge] < node:
                    best = max(best, sums[self.fanin[edge]])
            sums[node] += best
        return result
