"""The immutable graph: numpy columns and a fanin CSR, always in topological order."""

cimport cython
from libc.stdint cimport int32_t, uint32_t
from libc.stdio cimport snprintf
from libcpp.string cimport string
from libcpp.vector cimport vector

from grappler_core.catalog cimport op_of, traits_of
from grappler_core.flags cimport (
    EFFECT,
    FED,
    FRAME_EDGE,
    GATES,
    INTACT,
    NAMED,
    NEXT_ITERATION,
    OPAQUE,
    PURE,
    READS,
    RESULT,
    ROLES,
)
from grappler_core.table cimport Table, copy_into, find, hash_of, key_of, probe
from grappler_core.types cimport CONTROL, NONE, Span, borrow, edge_t, flags_t, node_t, span_of, to_text
from grappler_core.wire cimport Field, next_field

import numpy as np

cdef object empty = np.empty
cdef object INT32 = np.dtype(np.int32)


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

    @classmethod
    def __class_getitem__(cls, _types):  # the stubs are generic in the classes of the catalog and its kinds
        return cls

    cdef int32_t name_at(self, node_t node) except -1:
        raise NotImplementedError

    cdef int32_t payload_at(self, node_t node) except -1:
        raise NotImplementedError

    cdef flags_t flags_at(self, node_t node) except -1:
        raise NotImplementedError

    def flags(self, node_t node):
        return self.flags_at(node)

    def has(self, node_t node, flags_t traits):
        """Whether the node has any of these flags."""
        return self.flags_at(node) & traits != 0

    def is_constant(self, node_t node):
        """Whether it is a Const whose value is sure to be the one that it holds."""
        return is_constant(self.flags_at(node))

    def is_pure(self, node_t node):
        """Whether its outputs follow from its inputs alone, and it takes no part in control flow."""
        return self.flags_at(node) & (PURE | GATES) == PURE

    def is_fed(self, node_t node):
        return self.flags_at(node) & FED != 0

    def is_named(self, node_t node):
        return self.flags_at(node) & NAMED != 0

    def is_opaque(self, node_t node):
        return self.flags_at(node) & OPAQUE != 0

    def is_root(self, node_t node):
        """Whether it stays even if nothing reads it."""
        return self.flags_at(node) & self.root_mask != 0

    def name_id(self, node_t node):
        return self.name_at(node)

    def name(self, node_t node):
        return to_text(key_of(self.names, self.name_at(node)))

    def op(self, node_t node):
        return self.catalog.op_name(self.payload_at(node))

    def kind(self, node_t node):
        return self.catalog.kind_object(self.catalog.payloads[self.payload_at(node)].kind)

    def attrs(self, node_t node):
        return self.kind(node).attrs

    def dtype(self, tensor):
        """0 if it is unknown."""
        node, port = tensor
        cdef tuple types = self.kind(node).output_types
        return types[port] if port < len(types) else 0

    def device(self, node_t node):
        return to_text(key_of(self.catalog.words, self.catalog.payloads[self.payload_at(node)].device))

    def colocation(self, node_t node):
        """The names of the nodes that this one must be placed with."""
        return _colocation_targets(key_of(self.catalog.words, self.catalog.payloads[self.payload_at(node)].colocation))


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

    cdef flags_t flags_at(self, node_t node) except -1:
        return self.node_flags[self.check(node)]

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
            flags = self.node_flags[node] & (GATES | FRAME_EDGE | EFFECT | READS)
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
        cdef int32_t name_id = find(self.names, borrow(name.encode(errors="replace")))
        cdef node_t node = NONE if name_id == NONE else self.named(name_id)
        return None if node == NONE else node

    def with_name_ids(self, list name_ids not None):
        """The node of each. IndexError if one is gone."""
        return [self.check(self.named(name_id)) for name_id in name_ids]

    @property
    def n_control_edges(self):
        cdef Py_ssize_t edge, count = 0
        for edge in range(self.ports.shape[0]):
            count += self.ports[edge] == CONTROL
        return count

    def has_any(self, flags_t traits):
        """Whether some node has one of these flags."""
        return self.any_flags & traits != 0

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
        kinds = dict.fromkeys([self.catalog.payloads[self.payloads[node]].kind for node in nodes])
        return [self.catalog.kind_object(kind) for kind in kinds]

    def with_ops(self, ops):
        """The nodes whose op is in `ops`, in order."""
        cdef vector[int] wanted = vector[int](self.catalog.ops.size(), NONE)
        cdef node_t node
        cdef int32_t op
        nodes = []
        for node in range(self.n_nodes):
            op = op_of(self.catalog, self.payloads[node])
            if wanted[op] == NONE:
                wanted[op] = self.catalog.op_names[op] in ops
            if wanted[op]:
                nodes.append(node)
        return nodes

    def count_ops(self):
        cdef vector[Py_ssize_t] counts = vector[Py_ssize_t](self.catalog.ops.size())
        cdef node_t node
        cdef size_t op
        for node in range(self.n_nodes):
            counts[op_of(self.catalog, self.payloads[node])] += 1
        return {self.catalog.op_names[op]: counts[op] for op in range(counts.size()) if counts[op]}

    def marked(self, dict roles=None, flags_t everywhere=0, flags_t cleared=0):
        """This graph with the `cleared` roles gone, then more roles, and its kinds' current flags."""
        cdef Graph graph = Graph.__new__(Graph)
        cdef flags_t[::1] flags = empty(self.n_nodes, INT32)
        cdef flags_t carried = (ROLES | INTACT) & ~cleared, role
        cdef node_t node
        for node in range(self.n_nodes):
            flags[node] = traits_of(self.catalog, self.payloads[node]) | self.node_flags[node] & carried | everywhere
            graph.any_flags |= flags[node]
        for node, role in (roles or {}).items():
            flags[self.check(node)] |= role
            graph.any_flags |= role
        graph.catalog, graph.names, graph.root_mask = self.catalog, self.names, self.root_mask
        graph.n_nodes = self.n_nodes
        graph.name_ids = self.name_ids
        graph.payloads = self.payloads
        graph.node_flags = flags
        graph.indptr = self.indptr
        graph.producers = self.producers
        graph.ports = self.ports
        return graph
