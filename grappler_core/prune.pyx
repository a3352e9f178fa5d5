"""The pruner's kernels: fanin closure, the choice of trivial nodes, and forwarding around them."""

cimport cython
from libc.stdint cimport int32_t, int64_t, uint8_t
from libcpp.vector cimport vector

from grappler_core.builder cimport Builder, add_input, add_node, mark_rewired
from grappler_core.flags cimport (
    CONST,
    DIRECT_CALL,
    EFFECT,
    FED,
    FETCHABLE,
    IDENTITY,
    IDENTITY_N,
    MERGE,
    NAMED,
    NEXT_ITERATION,
    NO_OP,
    OPAQUE,
    PASS_THROUGH,
    REF_OUTPUT,
    RESULT,
    SWITCH,
)
from grappler_core.graph cimport Graph, device_of, first_control, needs_anchor, order_matters
from grappler_core.types cimport CONTROL, NONE, Tensor, edge_t, flags_t, node_t

import numpy as np

# A node's verdict. Those after BYPASSED name the guard that keeps a trivial node.
cpdef enum:
    UNREACHED = 0
    NEEDED = 1
    BYPASSED = 2
    IS_NAMED = 3
    IS_OPAQUE = 4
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
    flags_t data_flags  # of all data consumers

# Where a bypassed node's value really comes from.
cdef struct Source:
    Tensor tensor
    node_t gated  # the nearest bypassed node on the way there that has control inputs, or NONE


cdef int _check_length(Graph graph, Py_ssize_t length) except -1:
    if length != graph.n_nodes:
        raise ValueError(f"{length} entries for {graph.n_nodes} nodes")
    return 0


cdef void _sweep_back(Graph graph, uint8_t[::1] reached, flags_t root_mask) noexcept nogil:
    # Most nodes have one input or two. Taking the first and the last alike spares a branch on which.
    cdef node_t node
    cdef edge_t edge, first, last
    cdef uint8_t is_reached
    for node in reversed(range(graph.n_nodes)):
        is_reached = reached[node] | (graph.node_flags[node] & root_mask != 0)
        reached[node] = is_reached
        first, last = graph.indptr[node], graph.indptr[node + 1] - 1
        if first <= last:
            reached[graph.producers[first]] |= is_reached
            reached[graph.producers[last]] |= is_reached
            for edge in range(first + 1, last):
                reached[graph.producers[edge]] |= is_reached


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
        for node in stack:
            reached[node] = NEEDED
        _sweep_back(graph, reached, root_mask)
        # What the sweep cannot follow: loops' back edges, and partners.
        stack.clear()
        for node in range(graph.n_nodes if partner_of.size() or graph.any_flags & NEXT_ITERATION else 0):
            if reached[node] and (partner_of.size() or graph.node_flags[node] & NEXT_ITERATION):
                stack.push_back(node)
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
        if graph.node_flags[node] & (IDENTITY_N | OPAQUE | graph.root_mask) == IDENTITY_N:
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
                       vector[node_t]& last_control) except -1 nogil:
    cdef node_t node, producer
    cdef edge_t edge
    cdef bint is_reached
    for node in range(graph.n_nodes):
        is_reached = verdicts[node] != UNREACHED
        for edge in range(graph.indptr[node], graph.indptr[node + 1]):
            producer = graph.producers[edge]
            if graph.ports[edge] != CONTROL:
                fanouts[producer].n_data += is_reached
                fanouts[producer].data_flags |= graph.node_flags[node] * is_reached
            elif is_reached and last_control[producer] != node:
                fanouts[producer].n_control += 1
                last_control[producer] = node
    return 0


cdef inline Source _source_through(Graph graph, node_t node, const uint8_t* verdicts,
                                   vector[Source]& sources) noexcept nogil:
    # The source of `node`, which has one data input, given those of the bypassed nodes before it.
    cdef edge_t edge = graph.indptr[node]
    cdef node_t producer = graph.producers[edge]
    cdef Source source = Source(Tensor(producer, graph.ports[edge]), NONE)
    if verdicts[producer] == BYPASSED:
        source = sources[producer]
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
    cdef vector[node_t] seen_by, trivial
    cdef node_t node
    cdef size_t n_trivial = 0
    cdef flags_t flags
    cdef bint idle
    if not graph.any_flags & TRIVIAL:
        return
    with nogil:
        fanouts.resize(graph.n_nodes)
        sources.resize(graph.n_nodes)
        seen_by.assign(graph.n_nodes, NONE)
        _count_fanout(graph, verdicts, fanouts, seen_by)
        seen_by.assign(graph.n_nodes, NONE)
        trivial.resize(graph.n_nodes + 1)
        for node in range(graph.n_nodes):  # without a branch, which could not be predicted
            trivial[n_trivial] = node
            n_trivial += (verdicts[node] != UNREACHED) & (graph.node_flags[node] & TRIVIAL != 0)
        trivial.resize(n_trivial)
        for node in trivial:
            flags = graph.node_flags[node]
            idle = graph.indptr[node] == graph.indptr[node + 1] and fanouts[node].n_data == 0
            if not idle if flags & (NO_OP | CONST) else first_control(graph, node) != graph.indptr[node] + 1:
                continue
            if flags & (NAMED | FED):
                verdicts[node] = IS_NAMED
            elif flags & OPAQUE:
                verdicts[node] = IS_OPAQUE
            elif flags & (NO_OP | CONST):
                verdicts[node] = BYPASSED
            else:
                sources[node] = _source_through(graph, node, &verdicts[0], sources)
                verdicts[node] = _judge(graph, node, fanouts[node], sources[node], seen_by)


@cython.final
cdef class _Forwarder:
    cdef Graph graph
    cdef Builder builder
    cdef const uint8_t[::1] verdicts
    cdef vector[Source] sources  # of the bypassed nodes
    cdef vector[node_t] expanded_for  # the last consumer that took a bypassed node's control inputs
    cdef vector[node_t] pending  # nodes that the current consumer is yet to wait for
    cdef bint changed

    cdef int run(self) except -1 nogil:
        cdef node_t node
        cdef vector[node_t] remaining = vector[node_t](self.graph.n_nodes + 1)
        cdef vector[node_t] bypassed = vector[node_t](self.graph.n_nodes + 1)
        cdef size_t n_remaining = 0, n_bypassed = 0
        cdef bint is_bypassed, is_kept
        for node in range(self.graph.n_nodes):  # without a branch, which could not be predicted
            is_bypassed, is_kept = self.verdicts[node] == BYPASSED, self.graph.node_flags[node] & FETCHABLE != 0
            remaining[n_remaining] = bypassed[n_bypassed] = node
            n_remaining += (self.verdicts[node] != UNREACHED) & ((is_bypassed ^ 1) | is_kept)
            n_bypassed += is_bypassed
        remaining.resize(n_remaining)
        bypassed.resize(n_bypassed)
        self.changed = n_remaining < <size_t> self.graph.n_nodes
        self.sources.assign(self.graph.n_nodes, Source(Tensor(NONE, 0), NONE))
        self.expanded_for.assign(self.graph.n_nodes, NONE)
        for node in bypassed:
            if first_control(self.graph, node) > self.graph.indptr[node]:
                self.sources[node] = _source_through(self.graph, node, &self.verdicts[0], self.sources)
        self.builder.derive(self.graph.n_nodes, self.graph.producers.shape[0])
        for node in remaining:
            self._copy(node)
        return 0

    cdef inline int _copy(self, node_t node) except -1 nogil:
        cdef edge_t edge
        cdef size_t head = 0
        add_node(self.builder, node, self.graph.name_ids[node], self.graph.payloads[node], self.graph.node_flags[node])
        for edge in range(self.graph.indptr[node], self.graph.indptr[node + 1]):
            if self.graph.ports[edge] == CONTROL:
                self.pending.push_back(self.graph.producers[edge])
            else:
                self._read(node, Tensor(self.graph.producers[edge], self.graph.ports[edge]))
        while head < self.pending.size():
            self._read(node, Tensor(self.pending[head], CONTROL))
            head += 1
        self.pending.clear()
        return 0

    cdef inline int _read(self, node_t consumer, Tensor tensor) except -1 nogil:
        cdef Source source = self.sources[tensor.node]
        cdef bint is_bypassed = self.verdicts[tensor.node] == BYPASSED
        cdef node_t producer = source.tensor.node if is_bypassed else tensor.node
        cdef int32_t port = source.tensor.port if is_bypassed & (tensor.port != CONTROL) else tensor.port
        mark_rewired(self.builder, is_bypassed)
        self.changed |= is_bypassed
        if source.gated != NONE:
            self._take_controls(consumer, source.gated)
        if producer != NONE:
            self.changed |= add_input(self.builder, producer, port, self.graph.node_flags[producer])
        return 0

    cdef int _take_controls(self, node_t consumer, node_t gated) except -1 nogil:
        # Those of the bypassed nodes on the way to a source become pending.
        cdef edge_t edge
        while gated != NONE and self.expanded_for[gated] != consumer:
            self.expanded_for[gated] = consumer
            for edge in range(self.graph.indptr[gated] + 1, self.graph.indptr[gated + 1]):
                self.pending.push_back(self.graph.producers[edge])
            gated = self.sources[self.graph.producers[self.graph.indptr[gated]]].gated
        return 0


def forward_inputs(Graph graph not None, const uint8_t[::1] verdicts not None):
    """The graph without its UNREACHED nodes, wired around its BYPASSED ones; itself if nothing changes.

    Those that are FETCHABLE remain. Repeated control inputs go. Linear in the edges before and after.
    """
    _check_length(graph, verdicts.shape[0])
    cdef _Forwarder forwarder = _Forwarder()
    forwarder.graph, forwarder.verdicts, forwarder.builder = graph, verdicts, Builder()
    with nogil:
        forwarder.run()
    return forwarder.builder.build(graph.catalog, graph.names, graph.root_mask) if forwarder.changed else graph
