"""Inlining: a copy of a function's body in place of a call to it.

A call starts once all its inputs are there, and its outputs appear once all of the body has run. Where
that could be observed, the copy waits for a `gate` NoOp, and what follows waits for a `done` NoOp.
"""

cimport cython
from libc.stdint cimport int32_t, uint8_t
from libcpp.string cimport string
from libcpp.vector cimport vector

from grappler_core.catalog cimport EMPTY, Payload
from grappler_core.edit cimport Edit, device_in, input_of
from grappler_core.flags cimport (
    ARGUMENT,
    CONST,
    DIRECT_CALL,
    EFFECT,
    FED,
    FETCHABLE,
    GATES,
    NAMED,
    NAMES_FUNCTION,
    OPAQUE,
    READS,
    REF_OUTPUT,
    RESULT,
)
from grappler_core.graph cimport Graph, is_back_edge, needs_anchor
from grappler_core.table cimport key_of
from grappler_core.types cimport CONTROL, NONE, Span, Tensor, edge_t, flags_t, node_t, span_of

cdef enum:
    MAX_PREFIX_BYTES = 512

cdef struct Call:
    node_t node
    bint may_write_later  # the call or something after it has a side effect


@cython.final
cdef class Stamp:
    """One body, ready to be copied for any number of calls.

    `arguments` and `results` are (node, kind of an Identity of its type); `awaited` are the nodes that
    must run in every call; `outputs_kind` is that of the node which a fetched call turns into.
    `finish(stamp, edit, call)`, if given, runs after each copy.
    """

    cdef readonly Graph body
    cdef object finish
    cdef vector[node_t] arguments, results, awaited, calls
    cdef vector[int32_t] argument_identities, result_identities
    cdef int32_t no_op, outputs_kind

    # The call at hand.
    cdef Edit edit
    cdef node_t call, gate, done
    cdef bint may_write_later
    cdef int32_t device
    cdef string prefix
    cdef vector[Tensor] copies  # by body node: its copy, or for an argument its tensor
    cdef vector[uint8_t] behind_gate

    def __init__(self, Graph body not None, arguments, results, awaited, no_op, outputs_kind, finish):
        self.body, self.finish = body, finish
        self.calls = body.having(DIRECT_CALL | NAMES_FUNCTION)
        for node, identity in arguments:
            self.arguments.push_back(body.check(node))
            self.argument_identities.push_back(body.catalog.checked_kind(identity))
        for node, identity in results:
            self.results.push_back(body.check(node))
            self.result_identities.push_back(body.catalog.checked_kind(identity))
        self.awaited = [body.check(node) for node in awaited]
        self.no_op = body.catalog.checked_kind(no_op)
        self.outputs_kind = body.catalog.checked_kind(outputs_kind)

    cdef bint _fits(self, Edit edit, node_t call) noexcept:
        # Whether the call has an input for each argument, and nothing reads an output it lacks.
        cdef edge_t edge = edit.nodes[call].first_data_out
        while edge != NONE and <size_t> edit.edges[edge].port < self.results.size():
            edge = edit.edges[edge].next_out
        return edge == NONE and <size_t> edit.nodes[call].n_inputs == self.arguments.size()

    cdef int _inline(self, Edit edit, Call call) except -1:
        # O(body + the call's edges).
        self.edit, self.call, self.may_write_later = edit, call.node, call.may_write_later
        self.device = device_in(edit, call.node)
        with nogil:
            self._start_prefix()
            self._pass_arguments()
            self._copy_body()
            self._pass_results()
        self.edit = None
        return 0

    def copy_of(self, node_t node):
        """What stands for a node of the body in the last call inlined."""
        return self.copies.at(node).node

    cdef int _start_prefix(self) except -1 nogil:
        # In a deep nest, full names would grow with the square of the depth.
        cdef Span name = key_of(self.edit.names, self.edit.nodes[self.call].name)
        if name.size > MAX_PREFIX_BYTES:
            name.size = MAX_PREFIX_BYTES // 2
            while name.size > 1 and (name.data[name.size] & 0xC0 == 0x80 or name.data[name.size - 1] == c"/"):
                name.size -= 1
        self.prefix.assign(<const char*> name.data, name.size)
        self.prefix.push_back(c"/")
        return 0

    cdef node_t _add(self, Span name, int32_t kind, int32_t device, int32_t notes=EMPTY) except -1 nogil:
        cdef int32_t name_id = self.edit.names.fresh(span_of(self.prefix.data(), self.prefix.size()), name)
        return self.edit.new_node(name_id, self.edit.catalog.compose(kind, device, EMPTY, notes))

    cdef inline void _add_roles(self, node_t node, flags_t roles) noexcept nogil:
        self.edit.nodes[node].flags = self.edit.nodes[node].flags | roles

    cdef inline Span _name_in_body(self, node_t node) noexcept nogil:
        return key_of(self.body.names, self.body.name_ids[node])

    cdef int _pass_arguments(self) except -1 nogil:
        cdef flags_t observable = GATES | EFFECT | (READS if self.may_write_later else 0)
        cdef vector[node_t] waits
        cdef size_t slot
        cdef Tensor source
        cdef node_t argument, identity
        cdef bint matters
        self.copies.assign(self.body.n_nodes, Tensor(NONE, 0))
        self.edit.list_controls(self.call, waits)
        for slot in range(self.arguments.size()):
            source, argument = input_of(self.edit, self.call, slot), self.arguments[slot]
            matters = self.edit.nodes[source.node].history & observable
            if matters or needs_anchor(self.edit.nodes[source.node].flags):
                # The Identity also reads a reference now, as the call did.
                identity = self._add(self._name_in_body(argument), self.argument_identities[slot], self.device)
                self.edit.append_input(identity, source)
                source = Tensor(identity, 0)
            if matters:
                waits.push_back(identity)
            self.copies[argument] = source
        self.gate = self._add(span_of(b"gate", 4), self.no_op, self.device) if waits.size() else NONE
        for node in waits:
            self.edit.append_control(self.gate, node)
        return 0

    cdef int _copy_body(self) except -1 nogil:
        cdef node_t node
        cdef Payload payload
        cdef int32_t device
        for node in range(self.body.n_nodes):
            if not self.body.node_flags[node] & (ARGUMENT | RESULT):
                payload = self.edit.catalog.payloads[self.body.payloads[node]]
                device = self.device if payload.device == EMPTY else payload.device
                self.copies[node].node = self._add(self._name_in_body(node), payload.kind, device, payload.notes)
                self._add_roles(self.copies[node].node, self.body.node_flags[node] & OPAQUE)
        self.behind_gate.assign(self.body.n_nodes, False)
        for node in range(self.body.n_nodes):
            if not self.body.node_flags[node] & (ARGUMENT | RESULT):
                self._connect(node)
        return 0

    cdef inline Tensor _source(self, edge_t edge) noexcept nogil:
        cdef node_t producer = self.body.producers[edge]
        if self.body.node_flags[producer] & ARGUMENT:
            return self.copies[producer]
        return Tensor(self.copies[producer].node, self.body.ports[edge])

    cdef int _connect(self, node_t node) except -1 nogil:
        cdef node_t copy = self.copies[node].node, producer
        cdef edge_t edge
        for edge in range(self.body.indptr[node], self.body.indptr[node + 1]):
            producer = self.body.producers[edge]
            if self.body.ports[edge] != CONTROL:
                self.edit.append_input(copy, self._source(edge))
            elif not self.body.node_flags[producer] & ARGUMENT:  # the gate waits for those
                self.edit.append_control(copy, self.copies[producer].node)
            if not is_back_edge(self.body.node_flags[producer], self.body.node_flags[node]):
                self.behind_gate[node] |= self.behind_gate[producer]
        if self.gate == NONE or self.behind_gate[node]:
            return 0
        # A constant may run early, unless the gate is what puts it in a frame or a branch.
        if not self.body.node_flags[node] & CONST or self.edit.nodes[self.gate].history & GATES:
            self.edit.append_control(copy, self.gate)
            self.behind_gate[node] = True
        return 0

    cdef int _pass_results(self) except -1 nogil:
        cdef vector[Tensor] outputs
        cdef vector[edge_t] fanout
        cdef size_t port
        cdef edge_t edge
        self._add_done()
        # Reads need not hold up the outputs if nothing can write after them.
        cdef bint outputs_wait = self.awaited.size() and self.may_write_later
        for port in range(self.results.size()):
            self._add_output(outputs, port, outputs_wait)
        self.edit.list_fanout(self.edit.nodes[self.call].first_data_out, fanout)
        self.edit.list_fanout(self.edit.nodes[self.call].first_control_out, fanout)
        for edge in fanout:
            if self.edit.edges[edge].port != CONTROL:
                self.edit.rewire(edge, outputs[self.edit.edges[edge].port])
            elif self.done != NONE:
                self.edit.rewire(edge, Tensor(self.done, CONTROL))
            else:
                self.edit.unlink(edge)
        self.edit.nodes[self.call].stand_in = outputs[0].node if outputs.size() else self.done
        if self.edit.nodes[self.call].flags & (NAMED | FETCHABLE):
            self._keep_name(outputs)
        self.edit.drop_node(self.call)
        return 0

    cdef int _add_done(self) except -1 nogil:
        self.done = self.gate
        if self.awaited.empty():
            return 0
        self.done = self._add(span_of(b"done", 4), self.no_op, self.device)
        if self.gate != NONE:
            self.edit.append_control(self.done, self.gate)
        for node in self.awaited:
            self.edit.append_control(self.done, self.copies[node].node)
        return 0

    cdef int _add_output(self, vector[Tensor]& outputs, size_t port, bint waits_for_done) except -1 nogil:
        cdef node_t result = self.results[port], identity, wait = NONE
        cdef edge_t edge = self.body.indptr[result]
        cdef Tensor source = self._source(edge)
        if waits_for_done:
            wait = self.done
        elif not self.behind_gate[self.body.producers[edge]]:
            wait = self.gate
        if wait != NONE or self.edit.nodes[source.node].flags & REF_OUTPUT:
            identity = self._add(self._name_in_body(result), self.result_identities[port], self.device)
            self.edit.append_input(identity, source)
            source = Tensor(identity, 0)
        if wait != NONE:
            self.edit.append_control(identity, wait)
        outputs.push_back(source)
        return 0

    cdef int _keep_name(self, vector[Tensor]& outputs) except -1 nogil:
        cdef int32_t payload = self.edit.catalog.with_kind(self.edit.nodes[self.call].payload, self.outputs_kind)
        cdef node_t heir = self.edit.new_node(self.edit.nodes[self.call].name, payload)
        self._add_roles(heir, self.edit.nodes[self.call].flags & (NAMED | FETCHABLE))
        for tensor in outputs:
            self.edit.append_input(heir, tensor)
        if self.done != NONE:
            self.edit.append_control(heir, self.done)
        return 0


def inline_calls(Edit edit not None, list calls, stamp_for):
    """Inline these calls of `edit.graph`, and the calls that come with their bodies, outermost first.

    `stamp_for(kind)` is asked once per kind, and gives None for calls that stay. Returns how many went.
    """
    cdef vector[Call] pending
    cdef Call call
    cdef Stamp stamp
    cdef node_t node
    cdef size_t index
    cdef Py_ssize_t n_inlined = 0
    stamps = {}
    for node in reversed(calls):
        pending.push_back(Call(node, edit.graph.future[edit.graph.check(node)] & EFFECT != 0))
    while not pending.empty():
        call = pending.back()
        pending.pop_back()
        kind = edit.catalog.payloads[edit.nodes[call.node].payload].kind
        if kind not in stamps:
            stamps[kind] = stamp_for(edit.catalog.kind_object(kind))
        stamp = stamps[kind]
        if stamp is None or edit.nodes[call.node].flags & (FED | OPAQUE) or not stamp._fits(edit, call.node):
            continue
        stamp._inline(edit, call)
        n_inlined += 1
        for index in reversed(range(stamp.calls.size())):
            pending.push_back(Call(stamp.copies[stamp.calls[index]].node, call.may_write_later))
        if stamp.finish is not None:
            stamp.finish(stamp, edit, call.node)
    return n_inlined
