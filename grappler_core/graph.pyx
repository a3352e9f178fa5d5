"""The immutable graph: numpy columns and a fanin CSR, always in topological order."""

cimport cython
from libc.stdint cimport INT32_MAX, int32_t, uint8_t, uint32_t
from libc.stdio cimport snprintf
from libc.string cimport memcpy
from libcpp.string cimport string
from libcpp.vector cimport vector

from grappler_core.flags cimport (
    ALIASES,
    BOUNDARY,
    COLOCATED,
    CONST,
    EFFECT,
    FED,
    GATES,
    INTACT,
    NEXT_ITERATION,
    PURE,
    READS,
    RESULT,
    ROLES,
)
from grappler_core.store cimport Store, op_of, traits_of
from grappler_core.table cimport Table, advise_huge_pages, copy_into, find, hash_of, key_of, probe
from grappler_core.types cimport CONTROL, NONE, Span, borrow, edge_t, flags_t, node_t, span_of, to_text
from grappler_core.wire cimport Field, next_field

import numpy as np

from grappler_core.errors import StructureError

cdef object empty = np.empty
cdef object INT32 = np.dtype(np.int32)

cdef enum:
    LOCATION_PREFIX_BYTES = 5  # "loc:@"

cdef enum:
    UNSEEN
    OPEN
    PLACED


@cython.final
cdef class Names(Table):
    """Every node name that a graph and its descendants have used. A name id outlives commits."""

    cdef int32_t fresh(self, Span prefix, Span suffix) except -1 nogil:
        # A name never used before: the two joined, with a number if that is taken.
        cdef string name
        cdef char[16] number
        cdef Span key
        cdef uint32_t hash
        name.reserve(prefix.size + suffix.size)
        name.append(<const char*> prefix.data, prefix.size).append(<const char*> suffix.data, suffix.size)
        while True:
            key = span_of(name.data(), name.size())
            hash = hash_of(self, key, 0)
            if probe(self, key, 0, hash) == NONE:
                copy_into(self.arena, &key)
                return self.insert(key, 0, hash)
            name.append(number, snprintf(number, sizeof(number), "_%d", <int> self.keys.size()))


cdef list _colocation_targets(Span attr_value):
    cdef Field strings, item
    targets = []
    while next_field(&attr_value, &strings):
        while strings.tag == 0x0A and next_field(&strings.body, &item):
            if item.tag == 0x12:
                targets.append(to_text(item.body).removeprefix("loc:@"))
    return targets


cdef class Nodes:
    """What a Graph and an Edit both say of a node."""

    cdef int32_t name_at(self, node_t node) except -1:
        raise NotImplementedError

    cdef int32_t payload_at(self, node_t node) except -1:
        raise NotImplementedError

    def name_id(self, node_t node):
        return self.name_at(node)

    def name(self, node_t node):
        return to_text(key_of(self.names, self.name_at(node)))

    def op(self, node_t node):
        return self.store.op_name(self.payload_at(node))

    def kind(self, node_t node):
        return self.store.kind_object(self.store.payloads[self.payload_at(node)].kind)

    def device(self, node_t node):
        return to_text(key_of(self.store.words, self.store.payloads[self.payload_at(node)].device))

    def colocation(self, node_t node):
        """The names of the nodes that this one must be placed with."""
        return _colocation_targets(key_of(self.store.words, self.store.payloads[self.payload_at(node)].colocation))


@cython.final
cdef class Graph(Nodes):
    """Node i reads producers[indptr[i]:indptr[i + 1]] at those ports; control inputs, port -1, are last.

    Every producer comes before its consumers, but for a NextIteration and its Merge. The nodes with
    a flag of `root_mask` are the roots: they, and so their fanin, must stay.
    """

    def __init__(self):
        raise TypeError("a Graph comes from a scan or a commit")

    cdef node_t check(self, node_t node) except -1:
        if not 0 <= node < self.n_nodes:
            raise IndexError(f"no node {node}")
        return node

    cdef int32_t name_at(self, node_t node) except -1:
        return self.name_ids[self.check(node)]

    cdef int32_t payload_at(self, node_t node) except -1:
        return self.payloads[self.check(node)]

    cdef node_t named(self, int32_t name) except -2 nogil:
        cdef node_t node
        if 0 <= name < self.n_nodes and self.name_ids[name] == name:
            return name  # as scanned: no need for the index
        if self.node_by_name.empty():
            self.node_by_name.assign(self.names.keys.size(), NONE)
            for node in range(self.n_nodes):
                self.node_by_name[self.name_ids[node]] = node
        return self.node_by_name[name] if <size_t> name < self.node_by_name.size() else NONE

    cdef int trace_state(self) except -1 nogil:
        # history[n]: the state and control flow of n and its fanin. future[n]: EFFECT if n or anything
        # after it may write, RESULT if it leads out of a function. Two sweeps, once.
        cdef node_t node
        cdef edge_t edge
        cdef flags_t flags
        if self.history.size() == <size_t> self.n_nodes:
            return 0
        self.history.assign(self.n_nodes, 0)
        self.future.assign(self.n_nodes, 0)
        if not self.any_flags & (GATES | EFFECT | READS | RESULT):
            return 0
        for node in range(self.n_nodes):
            flags = self.node_flags[node] & (GATES | BOUNDARY | EFFECT | READS)
            for edge in range(self.indptr[node], self.indptr[node + 1]):
                flags |= self.history[self.producers[edge]]
            self.history[node] = flags
        for node in reversed(range(self.n_nodes)):
            flags = self.future[node] | self.node_flags[node] & (EFFECT | RESULT)
            if self.node_flags[node] & NEXT_ITERATION:  # the sweep cannot follow it
                flags |= self.any_flags & (EFFECT | RESULT)
            self.future[node] = flags
            for edge in range(self.indptr[node], self.indptr[node + 1]):
                self.future[self.producers[edge]] |= flags
        return 0

    def find(self, str name):
        """The node of this name, or None."""
        return self.with_name_id(find(self.names, borrow(name.encode(errors="replace"))))

    def with_name_id(self, int32_t name):
        cdef node_t node = self.named(name) if name >= 0 else NONE
        return None if node == NONE else node

    @property
    def n_control_edges(self):
        cdef Py_ssize_t edge, count = 0
        for edge in range(self.ports.shape[0]):
            count += self.ports[edge] == CONTROL
        return count

    def flags(self, node_t node):
        return self.node_flags[self.check(node)]

    def inputs(self, node_t node):
        """The data inputs, as (node, port)."""
        cdef edge_t edge, end = first_control(self, self.check(node))
        return [(self.producers[edge], self.ports[edge]) for edge in range(self.indptr[node], end)]

    def controls(self, node_t node):
        cdef edge_t edge, start = first_control(self, self.check(node))
        return [self.producers[edge] for edge in range(start, self.indptr[node + 1])]

    def having(self, flags_t flags):
        """The nodes with any of these flags, in order."""
        cdef node_t node
        return [node for node in range(self.n_nodes if self.any_flags & flags else 0) if self.node_flags[node] & flags]

    def kinds_having(self, flags_t flags):
        """The distinct kinds of those nodes."""
        return self._distinct_kinds(self.having(flags))

    def kinds_lacking(self, flags_t flags):
        """The distinct kinds of the nodes with none of these flags."""
        cdef node_t node
        return self._distinct_kinds([node for node in range(self.n_nodes) if not self.node_flags[node] & flags])

    def kinds_with_ops(self, ops):
        return self._distinct_kinds(self.with_ops(ops))

    cdef list _distinct_kinds(self, list nodes):
        cdef node_t node
        kinds = dict.fromkeys([self.store.payloads[self.payloads[node]].kind for node in nodes])
        return [self.store.kind_object(kind) for kind in kinds]

    def with_ops(self, ops):
        """The nodes whose op is in `ops`, in order."""
        cdef vector[int] wanted = vector[int](self.store.ops.size(), NONE)
        cdef node_t node
        cdef int32_t op
        nodes = []
        for node in range(self.n_nodes):
            op = op_of(self.store, self.payloads[node])
            if wanted[op] == NONE:
                wanted[op] = self.store.op_names[op] in ops
            if wanted[op]:
                nodes.append(node)
        return nodes

    def matching(self, dict producer_ops):
        """The nodes whose op is a key, with a data input from one of its ops; None asks for no input."""
        cdef list by_op = [producer_ops.get(op, False) for op in self.store.op_names]
        cdef node_t node
        cdef edge_t edge
        nodes = []
        for node in range(self.n_nodes):
            wanted = by_op[op_of(self.store, self.payloads[node])]
            if wanted is None:
                nodes.append(node)
            elif wanted is not False:
                for edge in range(self.indptr[node], first_control(self, node)):
                    if self.store.op_name(self.payloads[self.producers[edge]]) in <frozenset?> wanted:
                        nodes.append(node)
                        break
        return nodes

    def constant_cone(self):
        """The pure nodes, in order, that compute from unfed constants alone."""
        cdef vector[uint8_t] constant = vector[uint8_t](self.n_nodes)
        cdef node_t node
        cdef edge_t edge, end
        nodes = []
        for node in range(self.n_nodes if self.any_flags & CONST else 0):
            if self.node_flags[node] & (PURE | FED | GATES) != PURE:
                continue
            end = first_control(self, node)
            edge = self.indptr[node]
            while edge < end and constant[self.producers[edge]]:
                edge += 1
            if edge == end > self.indptr[node]:
                nodes.append(node)
            constant[node] = edge == end > self.indptr[node] or self.node_flags[node] & CONST != 0
        return nodes

    def sharing_buffers_with(self, flags_t flags):
        """The nodes whose output buffer may reach a node with any of these flags."""
        cdef vector[uint8_t] reached = vector[uint8_t](self.n_nodes)
        cdef vector[node_t] stack = self.having(flags)
        cdef node_t node
        cdef edge_t edge
        while not stack.empty():
            node = stack.back()
            stack.pop_back()
            for edge in range(self.indptr[node], first_control(self, node)):
                if not reached[self.producers[edge]] and self.node_flags[self.producers[edge]] & ALIASES:
                    stack.push_back(self.producers[edge])
                reached[self.producers[edge]] = True
        return [node for node in range(self.n_nodes) if reached[node]]

    def downstream_of(self, list nodes):
        """For each node, whether it is one of these or comes after one, within one pass through a loop."""
        cdef bytearray reached = bytearray(self.n_nodes)
        cdef node_t node
        cdef edge_t edge
        for node in nodes:
            reached[self.check(node)] = True
        for node in range(self.n_nodes):
            for edge in range(self.indptr[node], self.indptr[node + 1]):
                reached[node] |= reached[self.producers[edge]]
        return reached

    def count_ops(self):
        cdef vector[Py_ssize_t] counts = vector[Py_ssize_t](self.store.ops.size())
        cdef node_t node
        cdef size_t op
        for node in range(self.n_nodes):
            counts[op_of(self.store, self.payloads[node])] += 1
        return {self.store.op_names[op]: counts[op] for op in range(counts.size()) if counts[op]}

    def spans_devices(self):
        cdef node_t node
        for node in range(1, self.n_nodes):
            if device_of(self, node) != device_of(self, 0):
                return True
        return False

    def colocated_with_missing(self):
        """The nodes that are colocated with a name that the graph lacks."""
        cdef Field strings, item
        cdef Span value
        cdef node_t node
        cdef int32_t name
        nodes = []
        for node in self.having(COLOCATED):
            value = key_of(self.store.words, self.store.payloads[self.payloads[node]].colocation)
            if not next_field(&value, &strings) or strings.tag != 0x0A:
                continue
            while next_field(&strings.body, &item):
                if item.tag == 0x12 and item.body.size >= LOCATION_PREFIX_BYTES:
                    item.body = span_of(item.body.data + LOCATION_PREFIX_BYTES, item.body.size - LOCATION_PREFIX_BYTES)
                    name = find(self.names, item.body)
                    if name == NONE or self.named(name) == NONE:
                        nodes.append(node)
                        break
        return nodes

    def marked(self, dict roles=None, flags_t everywhere=0, flags_t cleared=0):
        """This graph with the `cleared` roles gone, then more roles, and its kinds' current flags."""
        cdef Graph graph = Graph.__new__(Graph)
        cdef flags_t[::1] flags = empty(self.n_nodes, INT32)
        cdef flags_t carried = (ROLES | INTACT) & ~cleared, role
        cdef node_t node
        for node in range(self.n_nodes):
            flags[node] = traits_of(self.store, self.payloads[node]) | self.node_flags[node] & carried | everywhere
            graph.any_flags |= flags[node]
        for node, role in (roles or {}).items():
            flags[self.check(node)] |= role
            graph.any_flags |= role
        graph.store, graph.names, graph.root_mask, graph.n_nodes = self.store, self.names, self.root_mask, self.n_nodes
        graph.name_ids = self.name_ids
        graph.payloads = self.payloads
        graph.node_flags = flags
        graph.indptr = self.indptr
        graph.producers = self.producers
        graph.ports = self.ports
        return graph


cdef Py_ssize_t _move_into(int32_t[::1] block, Py_ssize_t start, vector[int32_t]& values) noexcept nogil:
    # Returns where the values end in the block.
    cdef Py_ssize_t end = start + <Py_ssize_t> values.size()
    if end > start:
        memcpy(&block[start], values.data(), values.size() * sizeof(int32_t))
    vector[int32_t]().swap(values)
    return end


cdef int _reserve(vector[int32_t]& values, size_t size) except -1 nogil:
    values.reserve(size)
    advise_huge_pages(values.data(), size * sizeof(int32_t))
    return 0


cdef int _permute(vector[int32_t]& values, vector[node_t]& order) except -1 nogil:
    cdef vector[int32_t] permuted
    _reserve(permuted, order.size())
    for node in order:
        permuted.push_back(values[node])
    values.swap(permuted)
    return 0


@cython.final
cdef class Builder:
    """The columns of a Graph to be, with its nodes in any order. Every Graph is built here.

    The scanner fills in a `resize`d one. Other kernels `derive` one, and use add_node and add_input.
    """

    cdef int resize(self, size_t n_nodes) except -1 nogil:
        cdef node_t node
        _reserve(self.name_ids, n_nodes)
        _reserve(self.payloads, n_nodes)
        _reserve(self.node_flags, n_nodes)
        _reserve(self.indptr, n_nodes + 1)
        self.name_ids.resize(n_nodes)
        self.payloads.resize(n_nodes)
        self.node_flags.resize(n_nodes)
        self.indptr.resize(n_nodes)
        for node in range(<node_t> n_nodes):
            self.name_ids[node] = node
        return 0

    cdef int reserve_edges(self, size_t n_edges) except -1 nogil:
        if n_edges >= INT32_MAX:
            with gil:
                raise StructureError("the graph has more than 2**31 edges")
        _reserve(self.producers, n_edges)
        return _reserve(self.ports, n_edges)

    cdef int derive(self, size_t n_old_nodes, size_t n_edges) except -1 nogil:
        # Nodes and producers will be given by their ids in an earlier graph.
        _reserve(self.name_ids, n_old_nodes)
        _reserve(self.payloads, n_old_nodes)
        _reserve(self.node_flags, n_old_nodes)
        _reserve(self.indptr, n_old_nodes + 1)
        self.reserve_edges(n_edges)
        _reserve(self.new_ids, n_old_nodes)
        _reserve(self.last_consumer, n_old_nodes)
        self.new_ids.assign(n_old_nodes, NONE)
        self.last_consumer.assign(n_old_nodes, NONE)
        return 0

    cdef bint _is_sorted(self) noexcept nogil:
        cdef node_t node, producer
        cdef edge_t edge
        for node in range(<node_t> self.name_ids.size()):
            for edge in range(self.indptr[node], self.indptr[node + 1]):
                producer = self.producers[edge]
                if producer >= node and not is_back_edge(self.node_flags[producer], self.node_flags[node]):
                    return False
        return True

    cdef node_t _sort(self) except -2 nogil:
        # Depth first, so a node moves only to get ahead of a consumer. Returns a node on a cycle, or NONE.
        cdef node_t n_nodes = self.name_ids.size(), start, node, producer
        cdef vector[uint8_t] state = vector[uint8_t](n_nodes, UNSEEN)
        cdef vector[int32_t] next_edge = self.indptr, indptr, producers, ports
        cdef vector[node_t] stack, order, position = vector[node_t](n_nodes)
        cdef edge_t edge
        for start in range(n_nodes):
            if state[start] == UNSEEN:
                stack.push_back(start)
            while not stack.empty():
                node = stack.back()
                state[node] = OPEN
                if next_edge[node] == self.indptr[node + 1]:
                    state[node] = PLACED
                    position[node] = order.size()
                    order.push_back(node)
                    stack.pop_back()
                    continue
                producer = self.producers[next_edge[node]]
                next_edge[node] += 1
                if state[producer] != PLACED and not is_back_edge(self.node_flags[producer], self.node_flags[node]):
                    if state[producer] == OPEN:
                        return producer
                    stack.push_back(producer)
        for node in order:
            indptr.push_back(producers.size())
            for edge in range(self.indptr[node], self.indptr[node + 1]):
                producers.push_back(position[self.producers[edge]])
                ports.push_back(self.ports[edge])
        indptr.push_back(producers.size())
        self.indptr.swap(indptr)
        self.producers.swap(producers)
        self.ports.swap(ports)
        _permute(self.name_ids, order)
        _permute(self.payloads, order)
        _permute(self.node_flags, order)
        return NONE

    cdef Graph build(self, Store store, Names names, flags_t root_mask):
        cdef Graph graph = Graph.__new__(Graph)
        cdef node_t on_cycle = NONE
        cdef edge_t edge
        cdef flags_t flags, any_flags = 0
        cdef bint dangling = False
        with nogil:
            self.indptr.push_back(self.producers.size())
            for edge in self.early_edges:
                self.producers[edge] = self.new_ids[self.producers[edge]]
                dangling |= self.producers[edge] == NONE
            if not dangling and (self.may_be_unsorted or self.early_edges.size()) and not self._is_sorted():
                on_cycle = self._sort()
            for flags in self.node_flags:
                any_flags |= flags
        graph.any_flags = any_flags
        if dangling:
            raise StructureError("a node reads one that was dropped")
        if on_cycle != NONE:
            name = to_text(key_of(names, self.name_ids[on_cycle]))
            raise StructureError(f"node {name!r} is on a cycle that is no loop: it crosses no NextIteration")
        graph.store, graph.names, graph.root_mask, graph.n_nodes = store, names, root_mask, self.name_ids.size()
        # All columns are slices of one array: for a small body, allocating is most of the work.
        cdef int32_t[::1] block = empty(4 * self.name_ids.size() + 1 + 2 * self.ports.size(), INT32)
        cdef Py_ssize_t[7] ends
        ends[1] = _move_into(block, 0, self.name_ids)
        ends[2] = _move_into(block, ends[1], self.payloads)
        ends[3] = _move_into(block, ends[2], self.node_flags)
        ends[4] = _move_into(block, ends[3], self.indptr)
        ends[5] = _move_into(block, ends[4], self.producers)
        ends[6] = _move_into(block, ends[5], self.ports)
        graph.name_ids = block[:ends[1]]
        graph.payloads = block[ends[1]:ends[2]]
        graph.node_flags = block[ends[2]:ends[3]]
        graph.indptr = block[ends[3]:ends[4]]
        graph.producers = block[ends[4]:ends[5]]
        graph.ports = block[ends[5]:ends[6]]
        return graph
