"""The pruner's kernels: fanin closure, the choice of trivial nodes, and forwarding around them."""

cimport cython
from libc.stdint cimport int32_t, int64_t, uint8_t
from libcpp.vector cimport vector

from grappler_core.flags cimport (
    CONST,
    DIRECT_CALL,
    EFFECT,
    FED,
    IDENTITY,
    IDENTITY_N,
    INTACT,
    KEPT,
    MERGE,
    NEXT_ITERATION,
    NO_OP,
    PASS_THROUGH,
    PINNED,
    PRESERVED,
    REF_OUTPUT,
    RESULT,
    SWITCH,
)
from grappler_core.graph cimport Builder, Graph, device_of, first_control, needs_anchor, order_matters
from grappler_core.types cimport CONTROL, NONE, Tensor, edge_t, flags_t, node_t

import numpy as np

# A node's verdict. Those after BYPASSED name the guard that keeps a trivial node.
cpdef enum:
    UNREACHED = 0
    NEEDED = 1
    BYPASSED = 2
    IS_PRESERVED = 3
    IS_PINNED = 4
    HAS_CONTROL_INPUT = 5
    HAS_CONTROL_CONSUMER = 6
    FOLLOWS_SWITCH = 7
    FEEDS_MERGE = 8
    ADDS_EDGES = 9
    CROSSES_DEVICES = 10
    READS_REFERENCE = 11
    TOUCHES_CALL = 12

cdef enum:
    TRIVIAL = IDENTITY | IDENTITY_N | PASS_THROUGH | NO_OP | CONST

cdef struct Fanout:
    int32_t n_data
    int32_t n_control  # distinct consumers
    node_t last_control
    flags_t data_flags  # of all data consumers

# Where a bypassed node's value really comes from.
cdef struct Source:
    Tensor tensor
    node_t gated  # the nearest bypassed node on the way there that has control inputs, or NONE


cdef int _check_length(Graph graph, Py_ssize_t length) except -1:
    if length != graph.n_nodes:
        raise ValueError(f"{length} entries for {graph.n_nodes} nodes")
    return 0


def close_fanin(Graph graph not None, dict partners=None, roots=None):
    """Verdicts: NEEDED for the roots and their fanin, else UNREACHED. O(nodes + edges).

    A node also needs its partner, as a _Recv does its _Send. `roots` stand in for the graph's own.
    """
    verdicts = np.zeros(graph.n_nodes, np.uint8)
    cdef uint8_t[::1] reached = verdicts
    cdef vector[node_t] stack, partner_of = vector[node_t](graph.n_nodes if partners else 0, NONE)
    cdef node_t node, partner
    cdef edge_t edge
    for node, partner in (partners or {}).items():
        partner_of[graph.check(node)] = graph.check(partner)
    for node in roots or ():
        stack.push_back(graph.check(node))
    cdef flags_t root_mask = graph.root_mask if roots is None else 0
    with nogil:
        for node in range(graph.n_nodes):
            if graph.node_flags[node] & root_mask:
                stack.push_back(node)
        for node in stack:
            reached[node] = NEEDED
        while not stack.empty():
            node = stack.back()
            stack.pop_back()
            for edge in range(graph.indptr[node], graph.indptr[node + 1]):
                if not reached[graph.producers[edge]]:
                    reached[graph.producers[edge]] = NEEDED
                    stack.push_back(graph.producers[edge])
            if partner_of.size() and partner_of[node] != NONE and not reached[partner_of[node]]:
                reached[partner_of[node]] = NEEDED
                stack.push_back(partner_of[node])
    return verdicts


def find_idle_ports(Graph graph not None, const uint8_t[::1] verdicts not None):
    """For each IdentityN that can do without some of its inputs: the ports it needs.

    An IdentityN waits for all its inputs, so it keeps those with side effects or deadness behind them.
    One backward sweep, which cannot follow a loop or a _Send, and so takes every one as needed.
    """
    _check_length(graph, verdicts.shape[0])
    cdef vector[uint8_t] needed = vector[uint8_t](graph.n_nodes)
    cdef vector[uint8_t] port_read = vector[uint8_t](graph.producers.shape[0])
    cdef node_t node, producer
    cdef edge_t edge, start, end
    cdef flags_t always_needed = graph.root_mask | EFFECT | NEXT_ITERATION
    cdef bint splits
    graph.trace_state()
    needed_ports = {}
    for node in reversed(range(graph.n_nodes)):
        if not verdicts[node] or not (needed[node] or graph.node_flags[node] & always_needed):
            continue
        start, end = graph.indptr[node], first_control(graph, node)
        splits = False
        if graph.node_flags[node] & (IDENTITY_N | PINNED | graph.root_mask) == IDENTITY_N:
            for edge in range(start, end):
                splits |= port_read[edge]
        ports = []
        for edge in range(start, graph.indptr[node + 1]):
            producer = graph.producers[edge]
            if splits and edge < end:
                if not port_read[edge] and not order_matters(graph.history[producer], graph.future[node]):
                    continue
                ports.append(edge - start)
            needed[producer] = True
            if 0 <= graph.ports[edge] < graph.indptr[producer + 1] - graph.indptr[producer]:
                port_read[graph.indptr[producer] + graph.ports[edge]] = True
        if splits and len(ports) < end - start:
            needed_ports[node] = ports
    return needed_ports


cdef int _count_fanout(Graph graph, const uint8_t[::1] verdicts, vector[Fanout]& fanouts,
                       vector[int32_t]& slot_of) except -1 nogil:
    # Only trivial nodes get an entry of `fanouts`, at slot_of[node].
    cdef node_t node
    cdef edge_t edge
    cdef Fanout* fanout
    slot_of.assign(graph.n_nodes, NONE)
    for node in range(graph.n_nodes):
        if verdicts[node] and graph.node_flags[node] & TRIVIAL:
            slot_of[node] = fanouts.size()
            fanouts.push_back(Fanout(0, 0, NONE, 0))
        for edge in range(graph.indptr[node], graph.indptr[node + 1] if verdicts[node] else 0):
            if slot_of[graph.producers[edge]] == NONE:
                continue
            fanout = &fanouts[slot_of[graph.producers[edge]]]
            if graph.ports[edge] != CONTROL:
                fanout.n_data += 1
                fanout.data_flags |= graph.node_flags[node]
            elif fanout.last_control != node:
                fanout.n_control += 1
                fanout.last_control = node
    return 0


cdef inline Source _source_through(Graph graph, node_t node, vector[int32_t]& slot_of,
                                   vector[Source]& sources) noexcept nogil:
    # The source of `node`, which has one data input, given those of the bypassed nodes before it.
    cdef edge_t edge = graph.indptr[node]
    cdef node_t producer = graph.producers[edge]
    cdef Source source = Source(Tensor(producer, graph.ports[edge]), NONE)
    if slot_of[producer] != NONE and sources[slot_of[producer]].tensor.node != NONE:
        source = sources[slot_of[producer]]
    if graph.indptr[node + 1] > edge + 1:
        source.gated = node
    return source


cdef uint8_t _judge(Graph graph, node_t node, Fanout fanout, Source source, vector[node_t]& seen_by) noexcept nogil:
    # The verdict on a node that hands on its one data input.
    cdef flags_t flags = graph.node_flags[node], producer_flags = graph.node_flags[graph.producers[graph.indptr[node]]]
    cdef int64_t n_in = 0, n_out = fanout.n_data + fanout.n_control
    cdef bint crosses_devices = False
    cdef edge_t edge
    for edge in range(graph.indptr[node], graph.indptr[node + 1]):
        n_in += seen_by[graph.producers[edge]] != node
        seen_by[graph.producers[edge]] = node
        crosses_devices |= device_of(graph, graph.producers[edge]) != device_of(graph, node)
    if not flags & PASS_THROUGH:
        if n_in > 1:
            return HAS_CONTROL_INPUT
        if producer_flags & SWITCH:
            return FOLLOWS_SWITCH
        if fanout.n_control:
            return HAS_CONTROL_CONSUMER
        if fanout.data_flags & MERGE:
            return FEEDS_MERGE
    # TensorFlow lacks the next two guards: its control edge from a Switch lets the untaken branch run,
    # and a Merge ignores a dead control input, which a function's result cannot even hold.
    if fanout.n_control and needs_anchor(graph.node_flags[source.tensor.node]):
        return HAS_CONTROL_CONSUMER
    if fanout.data_flags & (MERGE | RESULT) and source.gated != NONE:
        return HAS_CONTROL_INPUT
    if n_in * n_out > n_in + n_out:
        return ADDS_EDGES
    if crosses_devices:
        return CROSSES_DEVICES
    if producer_flags & REF_OUTPUT:
        return READS_REFERENCE
    if (producer_flags | fanout.data_flags) & DIRECT_CALL:
        return TOUCHES_CALL
    return BYPASSED


def select_trivial(Graph graph not None, uint8_t[::1] verdicts not None):
    """Turn NEEDED into BYPASSED, or into the guard that objects, for each trivial node. O(nodes + edges)."""
    _check_length(graph, verdicts.shape[0])
    cdef vector[Fanout] fanouts
    cdef vector[Source] sources
    cdef vector[int32_t] slot_of
    cdef vector[node_t] seen_by
    cdef node_t node
    cdef flags_t flags
    cdef Source source
    cdef bint idle
    if not graph.any_flags & TRIVIAL:
        return
    with nogil:
        _count_fanout(graph, verdicts, fanouts, slot_of)
        sources.assign(fanouts.size(), Source(Tensor(NONE, 0), NONE))
        seen_by.assign(graph.n_nodes, NONE)
        for node in range(graph.n_nodes):
            if slot_of[node] == NONE:
                continue
            flags = graph.node_flags[node]
            idle = graph.indptr[node] == graph.indptr[node + 1] and fanouts[slot_of[node]].n_data == 0
            if not idle if flags & (NO_OP | CONST) else first_control(graph, node) != graph.indptr[node] + 1:
                continue
            if flags & (PRESERVED | FED):
                verdicts[node] = IS_PRESERVED
            elif flags & PINNED:
                verdicts[node] = IS_PINNED
            elif flags & (NO_OP | CONST):
                verdicts[node] = BYPASSED
            else:
                source = _source_through(graph, node, slot_of, sources)
                verdicts[node] = _judge(graph, node, fanouts[slot_of[node]], source, seen_by)
                if verdicts[node] == BYPASSED:
                    sources[slot_of[node]] = source


@cython.final
cdef class _Forwarder:
    cdef Graph graph
    cdef Builder builder
    cdef const uint8_t[::1] verdicts
    cdef vector[int32_t] slot_of  # into `sources`, for bypassed nodes
    cdef vector[Source] sources
    cdef vector[node_t] expanded_for  # by slot: the last consumer that took the node's control inputs
    cdef vector[node_t] pending  # nodes that the current consumer is yet to wait for
    cdef bint changed

    cdef int run(self) except -1 nogil:
        cdef node_t node
        self.slot_of.assign(self.graph.n_nodes, NONE)
        for node in range(self.graph.n_nodes):
            if self.verdicts[node] != BYPASSED:
                continue
            if first_control(self.graph, node) > self.graph.indptr[node]:
                self.sources.push_back(_source_through(self.graph, node, self.slot_of, self.sources))
            else:
                self.sources.push_back(Source(Tensor(NONE, 0), NONE))
            self.slot_of[node] = self.sources.size() - 1
        self.expanded_for.assign(self.sources.size(), NONE)
        self.builder.reserve(self.graph.n_nodes - self.sources.size(), self.graph.producers.shape[0])
        self.builder.renumber_from(self.graph.n_nodes)
        for node in range(self.graph.n_nodes):
            if not self.verdicts[node] or self.verdicts[node] == BYPASSED and not self.graph.node_flags[node] & KEPT:
                self.changed = True
            else:
                self._copy(node)
        return 0

    cdef int _copy(self, node_t node) except -1 nogil:
        cdef edge_t edge
        cdef Tensor tensor
        cdef flags_t flags = self.graph.node_flags[node]
        for edge in range(self.graph.indptr[node], self.graph.indptr[node + 1]):
            if self.verdicts[self.graph.producers[edge]] == BYPASSED:
                flags &= ~INTACT
                self.changed = True
        self.builder.add_node(node, self.graph.name_ids[node], self.graph.payloads[node], flags)
        for edge in range(self.graph.indptr[node], self.graph.indptr[node + 1]):
            tensor = Tensor(self.graph.producers[edge], self.graph.ports[edge])
            if tensor.port == CONTROL:
                self.pending.push_back(tensor.node)
            else:
                self._add(self._resolve(tensor, node))
        cdef size_t head = 0
        while head < self.pending.size():
            tensor = self._resolve(Tensor(self.pending[head], CONTROL), node)
            head += 1
            if tensor.node != NONE:
                self._add(Tensor(tensor.node, CONTROL))
        self.pending.clear()
        return 0

    cdef inline int _add(self, Tensor tensor) except -1 nogil:
        self.changed |= self.builder.add_input(tensor.node, tensor.port, self.graph.node_flags[tensor.node])
        return 0

    cdef inline Tensor _resolve(self, Tensor tensor, node_t consumer) noexcept nogil:
        # What stands for `tensor`. The control inputs of the nodes on the way become pending.
        cdef node_t gated, producer
        cdef edge_t edge
        if self.verdicts[tensor.node] != BYPASSED:
            return tensor
        gated = self.sources[self.slot_of[tensor.node]].gated
        while gated != NONE and self.expanded_for[self.slot_of[gated]] != consumer:
            self.expanded_for[self.slot_of[gated]] = consumer
            for edge in range(self.graph.indptr[gated] + 1, self.graph.indptr[gated + 1]):
                self.pending.push_back(self.graph.producers[edge])
            producer = self.graph.producers[self.graph.indptr[gated]]
            gated = self.sources[self.slot_of[producer]].gated if self.slot_of[producer] != NONE else NONE
        return self.sources[self.slot_of[tensor.node]].tensor


def forward_inputs(Graph graph not None, const uint8_t[::1] verdicts not None):
    """The graph without its UNREACHED nodes, wired around its BYPASSED ones; itself if nothing changes.

    Those that are KEPT remain. Repeated control inputs go. Linear in the edges before and after.
    """
    _check_length(graph, verdicts.shape[0])
    cdef _Forwarder forwarder = _Forwarder()
    forwarder.graph, forwarder.verdicts, forwarder.builder = graph, verdicts, Builder()
    with nogil:
        forwarder.run()
    return forwarder.builder.build(graph.store, graph.names, graph.root_mask) if forwarder.changed else graph
