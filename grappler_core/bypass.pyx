"""Removes the nodes that compute nothing anyone reads, and hands their ordering on to their consumers."""

cimport cython
from libc.stdint cimport int32_t, int64_t, uint8_t
from libcpp.vector cimport vector

from grappler_core.edit cimport Edit, device_in, input_of
from grappler_core.flags cimport (
    CONST,
    EFFECT,
    FRAME_EDGE,
    GATES,
    IDENTITY,
    IDENTITY_N,
    MERGE,
    NO_OP,
    PURE,
    READS,
    REF_OUTPUT,
    RESULT,
    ROLES,
)
from grappler_core.graph cimport needs_anchor, order_matters
from grappler_core.types cimport CONTROL, NONE, edge_t, flags_t, node_t

import numpy as np

# What became of a node. Those after BYPASSED name the guard that kept it.
cpdef enum:
    UNTOUCHED = 0
    BYPASSED = 1
    HAS_ROLE = 2
    ANCHORS_BRANCH = 3
    GATES_MERGE = 4
    READS_REFERENCE = 5
    ADDS_EDGES = 6
    CROSSES_DEVICES = 7

cdef enum:
    IDLE = NO_OP | IDENTITY | IDENTITY_N


@cython.final
cdef class _Bypasser:
    cdef Edit edit
    cdef int32_t no_op
    cdef uint8_t[::1] verdicts
    cdef vector[node_t] controls  # of the node at hand
    cdef vector[node_t] ordering  # its data producers that its consumers must go on waiting for
    cdef vector[edge_t] fanout
    cdef vector[int64_t] seen  # by node: the `visit` in which it was last listed
    cdef int64_t visit

    cdef int run(self, const uint8_t[::1] redundant) except -1 nogil:
        cdef node_t node, n_nodes = self.edit.graph.n_nodes
        cdef edge_t edge
        cdef flags_t flags
        self.seen.assign(n_nodes, NONE)
        for edge in range(redundant.shape[0]):
            if redundant[edge]:
                self.edit.unlink(edge)
        self.edit.drop_orphans()
        for node in reversed(range(n_nodes)):  # consumers first, so that a whole unread chain goes
            if self.edit.nodes[node].n_data_out == 0 and self.edit.nodes[node].n_control_out:
                self._make_no_op(node)
        for node in reversed(range(n_nodes)):  # or each link of a chain would hand on the controls of all before it
            if self.edit.nodes[node].flags & IDLE and self._has_one_idle_consumer(node):
                self.verdicts[node] = self._bypass(node)
        for node in range(n_nodes):  # producers first, so that no consumer's edge moves twice
            flags = self.edit.nodes[node].flags
            if self.edit.nodes[node].dropped:
                continue
            if flags & IDLE:
                self.verdicts[node] = self._bypass(node)
            elif flags & CONST and self.edit.nodes[node].n_controls:
                self._free_constant(node)
        return 0

    cdef bint _has_one_idle_consumer(self, node_t node) except -1 nogil:
        self._list_fanout(node)
        if self.fanout.empty():
            return False
        cdef node_t consumer = self.edit.edges[self.fanout[0]].consumer
        for edge in self.fanout:
            if self.edit.edges[edge].consumer != consumer:
                return False
        return self.edit.nodes[consumer].flags & IDLE != 0

    cdef bint _gather(self, node_t node) except -1 nogil:
        # Fills `controls` and `ordering` without repeats; returns whether an ordering one needs an anchor.
        cdef int32_t slot
        cdef node_t producer
        cdef bint anchored = False
        cdef size_t n_kept = 0
        self.visit += 1
        self.controls.clear()
        self.ordering.clear()
        self.edit.list_controls(node, self.controls)
        for producer in self.controls:
            if self._is_new(producer) and self._matters(producer, node):
                self.controls[n_kept] = producer
                n_kept += 1
        self.controls.resize(n_kept)
        self.visit += 1
        for slot in range(self.edit.nodes[node].n_inputs):
            producer = input_of(self.edit, node, slot).node
            if self._is_new(producer) and self._matters(producer, node):
                self.ordering.push_back(producer)
                anchored |= needs_anchor(self.edit.nodes[producer].flags)
        return anchored

    cdef inline bint _is_new(self, node_t node) noexcept nogil:
        cdef bint is_new = self.seen[node] != self.visit
        self.seen[node] = self.visit
        return is_new

    cdef inline bint _matters(self, node_t producer, node_t consumer) noexcept nogil:
        return order_matters(self.edit.nodes[producer].history, self.edit.graph.future[consumer])

    cdef bint _reads_reference(self, node_t node) noexcept nogil:
        cdef int32_t slot
        for slot in range(self.edit.nodes[node].n_inputs):
            if self.edit.nodes[input_of(self.edit, node, slot).node].flags & REF_OUTPUT:
                return True
        return False

    cdef int _make_no_op(self, node_t node) except -1 nogil:
        # The node has control consumers alone.
        cdef flags_t flags = self.edit.nodes[node].flags
        if not flags & (PURE | READS) or flags & (EFFECT | GATES | ROLES | NO_OP | REF_OUTPUT):
            return 0
        if self._gather(node):
            self.verdicts[node] = ANCHORS_BRANCH
            return 0
        self.edit.clear_inputs(node)
        self.edit.set_payload(node, self.edit.catalog.with_kind(self.edit.nodes[node].payload, self.no_op))
        for producer in self.ordering:
            self.edit.append_control(node, producer)
        return self.edit.drop_orphans()

    cdef flags_t _list_fanout(self, node_t node) except -1 nogil:
        # Returns the flags of the data consumers.
        cdef flags_t flags = 0
        self.fanout.clear()
        self.edit.list_fanout(self.edit.nodes[node].first_data_out, self.fanout)
        for edge in self.fanout:
            flags |= self.edit.nodes[self.edit.edges[edge].consumer].flags
        self.edit.list_fanout(self.edit.nodes[node].first_control_out, self.fanout)
        return flags

    cdef int _bypass(self, node_t node) except -1 nogil:
        cdef int32_t n_inputs = self.edit.nodes[node].n_inputs
        cdef flags_t flags = self.edit.nodes[node].flags
        if flags & ROLES:
            return HAS_ROLE
        cdef flags_t consumer_flags = self._list_fanout(node)
        if self.fanout.empty() or flags & IDENTITY and n_inputs != 1 or flags & NO_OP and n_inputs:
            return UNTOUCHED
        for edge in self.fanout:
            if self.edit.edges[edge].port >= n_inputs:
                return UNTOUCHED
        if self._reads_reference(node):  # it reads the variable at a time of its own
            return READS_REFERENCE
        if self._gather(node) and (n_inputs > 1 or self.edit.nodes[node].n_control_out):
            return ANCHORS_BRANCH
        # A Merge ignores a dead control input, and a function's result can hold none.
        cdef bint carries_controls = self.controls.size() or n_inputs > 1 and self.ordering.size()
        if carries_controls and consumer_flags & (MERGE | RESULT):
            return GATES_MERGE
        cdef size_t n_handed_on = self.controls.size() + (self.ordering.size() if n_inputs > 1 else n_inputs)
        cdef int verdict = self._weigh(node, n_handed_on)
        if verdict == BYPASSED:
            self._hand_on(node)
        return verdict

    cdef int _weigh(self, node_t node, int64_t n_in) except -1 nogil:
        # Each consumer gets each input: that must add neither edges nor transfers between devices.
        cdef int32_t device = device_in(self.edit, node), slot
        cdef int64_t n_out = 0, n_foreign_in = 0, n_foreign_out = 0
        cdef node_t consumer
        self.visit += 1
        for edge in self.fanout:
            consumer = self.edit.edges[edge].consumer
            if self._is_new(consumer):
                n_out += 1
                n_foreign_out += device_in(self.edit, consumer) != device
        for control in self.controls:
            n_foreign_in += device_in(self.edit, control) != device
        for slot in range(self.edit.nodes[node].n_inputs):
            n_foreign_in += device_in(self.edit, input_of(self.edit, node, slot).node) != device
        if n_in * n_out > n_in + n_out:
            return ADDS_EDGES
        if n_foreign_in and (n_out > 1 or n_foreign_out) or n_foreign_out and n_in > 1:
            return CROSSES_DEVICES
        return BYPASSED

    cdef int _hand_on(self, node_t node) except -1 nogil:
        cdef node_t consumer
        cdef int32_t port
        self.visit += 1
        if self.edit.nodes[node].n_inputs:
            self.edit.nodes[node].stand_in = input_of(self.edit, node, 0).node
        for edge in self.fanout:
            consumer, port = self.edit.edges[edge].consumer, self.edit.edges[edge].port
            if port == CONTROL:
                self.edit.unlink(edge)
            else:
                self.edit.rewire(edge, input_of(self.edit, node, port))
            if port == CONTROL or self.edit.nodes[node].n_inputs > 1:
                for producer in self.ordering:
                    self.edit.append_control(consumer, producer)
            if self._is_new(consumer):
                for control in self.controls:
                    self.edit.append_control(consumer, control)
        return self.edit.drop_orphans()

    cdef int _free_constant(self, node_t node) except -1 nogil:
        # Its consumers wait in its stead, so that it can merge with its equals. In a loop it needs a
        # control input for its frame.
        if self.edit.nodes[node].flags & ROLES or self.edit.nodes[node].history & FRAME_EDGE:
            return 0
        if self._list_fanout(node) & (MERGE | RESULT) or self.edit.nodes[node].n_control_out or self.fanout.empty():
            return 0
        self._gather(node)
        if self._weigh(node, self.controls.size()) != BYPASSED:
            return 0
        for edge in self.fanout:
            for control in self.controls:
                self.edit.append_control(self.edit.edges[edge].consumer, control)
        return self.edit.clear_controls(node)


def bypass_idle_nodes(Edit edit not None, const uint8_t[::1] redundant not None, no_op):
    """In a fresh edit: remove the `redundant` edges, then idle nodes. Returns a verdict for each node."""
    if edit.changed or redundant.shape[0] != edit.graph.producers.shape[0]:
        raise ValueError("the edges are not those of this edit")
    verdicts = np.zeros(edit.graph.n_nodes, np.uint8)
    cdef _Bypasser bypasser = _Bypasser()
    bypasser.edit, bypasser.verdicts, bypasser.no_op = edit, verdicts, edit.catalog.checked_kind(no_op)
    with nogil:
        bypasser.run(redundant)
    return verdicts
