"""Changes to a graph. Reads see them at once, each costs what it touches, and a commit is O(nodes + edges)."""

from libc.stdint cimport int32_t
from libcpp.vector cimport vector

from grappler_core.flags cimport BOUNDARY, CONST, EFFECT, FED, GATES, INTACT, PINNED, READS, ROLES
from grappler_core.graph cimport Builder, Graph, add_input, add_node, needs_anchor, order_matters
from grappler_core.store cimport EMPTY, Payload, traits_of
from grappler_core.table cimport advise_huge_pages, key_of
from grappler_core.types cimport CONTROL, NONE, Tensor, borrow, edge_t, flags_t, node_t

cdef enum:
    MAX_NEW_NODES_SEARCHED = 16  # for the tensors that a replacement still reads


cdef class Edit(Nodes):
    """Nodes keep their ids of `graph`, and new ones follow. A tensor is (node, port).

    A node that loses its last consumer is dropped, unless it is a root. A subclass supplies `anchor`.
    """

    def __init__(self, Graph graph not None):
        cdef node_t node
        cdef edge_t edge
        self.graph, self.store, self.names, self.root_mask = graph, graph.store, graph.names, graph.root_mask
        with nogil:
            graph.trace_state()
            self.nodes.reserve(graph.n_nodes + graph.n_nodes // 4)
            self.edges.reserve(graph.producers.shape[0] + graph.producers.shape[0] // 2)
            advise_huge_pages(self.nodes.data(), self.nodes.capacity() * sizeof(Node))
            advise_huge_pages(self.edges.data(), self.edges.capacity() * sizeof(Edge))
            for node in range(graph.n_nodes):
                self.new_node(graph.name_ids[node], graph.payloads[node])
            for node in range(graph.n_nodes):  # so that an edge keeps its id too
                for edge in range(graph.indptr[node], graph.indptr[node + 1]):
                    if graph.ports[edge] == CONTROL:
                        self.append_control(node, graph.producers[edge])
                    else:
                        self.append_input(node, Tensor(graph.producers[edge], graph.ports[edge]))
                self.nodes[node].flags = graph.node_flags[node]
                self.nodes[node].history = graph.history[node]
            self.orphans.clear()
            self.changed = False

    # Primitives, for kernels. They check nothing.

    cdef node_t new_node(self, int32_t name, int32_t payload) except -1 nogil:
        cdef flags_t flags = traits_of(self.store, payload), history = flags & (GATES | BOUNDARY | EFFECT | READS)
        self.nodes.push_back(Node(name, payload, flags, history, NONE, 0, NONE, NONE, 0, NONE, NONE, 0, 0, NONE, False))
        self.orphans.push_back(self.nodes.size() - 1)
        self.changed = True
        return <node_t> self.nodes.size() - 1

    cdef edge_t _new_edge(self, Tensor source, node_t consumer) except -1 nogil:
        self.edges.push_back(Edge(NONE, 0, consumer, NONE, NONE, NONE))
        self._link(self.edges.size() - 1, source)
        return <edge_t> self.edges.size() - 1

    cdef void _link(self, edge_t edge, Tensor source) noexcept nogil:
        cdef Node* producer = &self.nodes[source.node]
        cdef Node* consumer = &self.nodes[self.edges[edge].consumer]
        cdef edge_t* first = &producer.first_control_out if source.port == CONTROL else &producer.first_data_out
        self.edges[edge].producer, self.edges[edge].port = source.node, source.port
        self.edges[edge].previous_out, self.edges[edge].next_out = NONE, first[0]
        if first[0] != NONE:
            self.edges[first[0]].previous_out = edge
        first[0] = edge
        producer.n_data_out += source.port != CONTROL
        producer.n_control_out += source.port == CONTROL
        consumer.n_controls += source.port == CONTROL
        consumer.history |= producer.history
        consumer.flags &= ~INTACT
        self.changed = True

    cdef int unlink(self, edge_t edge) except -1 nogil:
        cdef Edge old = self.edges[edge]
        cdef Node* producer = &self.nodes[old.producer]
        if old.previous_out != NONE:
            self.edges[old.previous_out].next_out = old.next_out
        elif old.port == CONTROL:
            producer.first_control_out = old.next_out
        else:
            producer.first_data_out = old.next_out
        if old.next_out != NONE:
            self.edges[old.next_out].previous_out = old.previous_out
        producer.n_data_out -= old.port != CONTROL
        producer.n_control_out -= old.port == CONTROL
        self.nodes[old.consumer].n_controls -= old.port == CONTROL
        self.nodes[old.consumer].flags &= ~INTACT
        self.edges[edge].producer = NONE
        self.changed = True
        if producer.n_data_out == producer.n_control_out == 0:
            self.orphans.push_back(old.producer)
        return 0

    cdef int append_input(self, node_t node, Tensor source) except -1 nogil:
        # No other edge may be made between two data inputs of a node.
        cdef edge_t edge = self._new_edge(source, node)
        if self.nodes[node].n_inputs == 0:
            self.nodes[node].first_input = edge
        self.nodes[node].n_inputs += 1
        return 0

    cdef int clear_inputs(self, node_t node) except -1 nogil:
        cdef int32_t slot
        for slot in range(self.nodes[node].n_inputs):
            self.unlink(self.nodes[node].first_input + slot)
        self.nodes[node].n_inputs = 0
        return 0

    cdef int append_control(self, node_t node, node_t producer) except -1 nogil:
        # A repeated one goes at the commit.
        cdef edge_t edge = self._new_edge(Tensor(producer, CONTROL), node)
        if self.nodes[node].first_control == NONE:
            self.nodes[node].first_control = edge
        else:
            self.edges[self.nodes[node].last_control].next_control = edge
        self.nodes[node].last_control = edge
        return 0

    cdef int clear_controls(self, node_t node) except -1 nogil:
        cdef edge_t edge = self.nodes[node].first_control
        while edge != NONE:
            if self.edges[edge].producer != NONE:
                self.unlink(edge)
            edge = self.edges[edge].next_control
        self.nodes[node].first_control = NONE
        return 0

    cdef int rewire(self, edge_t edge, Tensor source) except -1 nogil:
        self.unlink(edge)
        self._link(edge, source)
        return 0

    cdef int list_controls(self, node_t node, vector[node_t]& out) except -1 nogil:
        cdef edge_t edge = self.nodes[node].first_control
        while edge != NONE:
            if self.edges[edge].producer != NONE:
                out.push_back(self.edges[edge].producer)
            edge = self.edges[edge].next_control
        return 0

    cdef int list_fanout(self, edge_t first, vector[edge_t]& out) except -1 nogil:
        while first != NONE:
            out.push_back(first)
            first = self.edges[first].next_out
        return 0

    cdef int set_payload(self, node_t node, int32_t payload) except -1 nogil:
        cdef edge_t edge = self.nodes[node].first_data_out
        self.nodes[node].payload = payload
        self.nodes[node].flags = self.nodes[node].flags & ROLES | traits_of(self.store, payload)
        self.changed = True
        while edge != NONE and self.root_mask & EFFECT:  # in a body, consumers spell out the op's output names
            self.nodes[self.edges[edge].consumer].flags &= ~INTACT
            edge = self.edges[edge].next_out
        return 0

    cdef int drop_node(self, node_t node) except -1 nogil:
        self.clear_inputs(node)
        self.clear_controls(node)
        self.nodes[node].dropped = self.changed = True
        return 0

    cdef int drop_orphans(self) except -1 nogil:
        cdef Node* orphan
        cdef node_t node
        while not self.orphans.empty():
            node = self.orphans.back()
            self.orphans.pop_back()
            orphan = &self.nodes[node]
            if not (orphan.dropped or orphan.n_data_out or orphan.n_control_out or orphan.flags & self.root_mask):
                self.drop_node(node)
        return 0

    # Reads.

    cdef node_t check(self, node_t node) except -1:
        if <size_t> node >= self.nodes.size():
            raise IndexError(f"no node {node}")
        return node

    cdef Tensor tensor_of(self, tensor) except *:
        node, port = tensor
        if port < 0 or self.nodes[self.check(node)].dropped:
            raise IndexError(f"no tensor {tensor}")
        return Tensor(node, port)

    cdef int32_t name_at(self, node_t node) except -1:
        return self.nodes[self.check(node)].name

    cdef int32_t payload_at(self, node_t node) except -1:
        return self.nodes[self.check(node)].payload

    def flags(self, node_t node):
        return self.nodes[self.check(node)].flags

    def is_dropped(self, node_t node):
        return self.nodes[self.check(node)].dropped

    def stand_in(self, node_t node):
        """The node that took over this one's consumers, or None."""
        cdef node_t found = self.nodes[self.check(node)].stand_in
        while found != NONE and self.nodes[found].dropped:
            found = self.nodes[found].stand_in
        return None if found == NONE else found

    def input(self, node_t node, int32_t slot):
        if not 0 <= slot < self.nodes[self.check(node)].n_inputs:
            raise IndexError(f"no input {slot}")
        cdef Tensor tensor = input_of(self, node, slot)
        return tensor.node, tensor.port

    def inputs(self, node_t node):
        """The data inputs."""
        cdef edge_t edge, first = self.nodes[self.check(node)].first_input
        return [
            (self.edges[edge].producer, self.edges[edge].port)
            for edge in range(first, first + self.nodes[node].n_inputs)
        ]

    def n_inputs(self, node_t node):
        return self.nodes[self.check(node)].n_inputs

    def reads_op(self, node_t node, frozenset ops not None):
        """Whether a data input of the node comes from one of these ops."""
        cdef int32_t slot
        for slot in range(self.nodes[self.check(node)].n_inputs):
            if self.store.op_name(self.nodes[input_of(self, node, slot).node].payload) in ops:
                return True
        return False

    def controls(self, node_t node):
        cdef vector[node_t] controls
        self.list_controls(self.check(node), controls)
        return controls

    def consumers(self, node_t node):
        """(consumer, its input slot, the port it reads) for each data edge out of the node."""
        cdef vector[edge_t] fanout
        cdef edge_t edge
        self.list_fanout(self.nodes[self.check(node)].first_data_out, fanout)
        return [
            (self.edges[edge].consumer, edge - self.nodes[self.edges[edge].consumer].first_input, self.edges[edge].port)
            for edge in fanout
        ]

    def control_consumers(self, node_t node):
        cdef vector[edge_t] fanout
        cdef edge_t edge
        self.list_fanout(self.nodes[self.check(node)].first_control_out, fanout)
        return [self.edges[edge].consumer for edge in fanout]

    def n_consumers(self, node_t node):
        """The number of data edges out of the node."""
        return self.nodes[self.check(node)].n_data_out

    def is_needed_as_node(self, node_t node):
        """Whether it is a root or has control consumers, and so stays if nothing reads its outputs."""
        return self.nodes[self.check(node)].n_control_out > 0 or self.nodes[node].flags & self.root_mask != 0

    def same_device(self, node_t a, node_t b):
        return device_in(self, self.check(a)) == device_in(self, self.check(b))

    cdef bint _must_wait_for(self, node_t node) noexcept nogil:
        return order_matters(self.nodes[node].history, self.graph.any_flags)

    def must_wait_for(self, node_t node):
        """Whether there are side effects, deadness or a frame behind the node, or reads that may race."""
        return self._must_wait_for(self.check(node))

    def history(self, node_t node):
        """The GATES, BOUNDARY, EFFECT and READS flags of the node and all its fanin."""
        return self.nodes[self.check(node)].history

    # Writes.

    def add(self, str suffix, kind, list inputs, node_t beside):
        """A new node on the device of `beside`, with its colocation, and named after it."""
        cdef Payload like = self.store.payloads[self.payload_at(beside)]
        cdef int32_t name = self.names.fresh(key_of(self.names, self.nodes[beside].name), borrow(suffix.encode()))
        cdef int32_t payload = self.store.compose(self.store.checked_kind(kind), like.device, like.colocation, EMPTY)
        cdef node_t node = self.new_node(name, payload)
        for tensor in inputs:
            self.append_input(node, self.tensor_of(tensor))
        return node

    def create(self, str name, kind, list inputs):
        """A new node on no device. If the name was ever used, a number is added."""
        cdef int32_t payload = self.store.compose(self.store.checked_kind(kind), EMPTY, EMPTY, EMPTY)
        cdef node_t node = self.new_node(self.names.fresh(borrow(name.encode()), borrow(b"")), payload)
        for tensor in inputs:
            self.append_input(node, self.tensor_of(tensor))
        return node

    def rewrite(self, node_t node, kind, list inputs=None):
        """Give the node another kind and, if given, data inputs. Nothing of the old inputs carries over."""
        self.set_payload(node, self.store.with_kind(self.payload_at(node), self.store.checked_kind(kind)))
        if inputs is not None:
            self.clear_inputs(node)
            for tensor in inputs:
                self.append_input(node, self.tensor_of(tensor))

    def replace(self, node_t node, kind, list inputs, bypassed=()):
        """`rewrite`, but the node goes on waiting for whatever of its old inputs mattered.

        It takes over the control inputs of `bypassed` producers and of constants, and waits for the
        other producers that it no longer reads: they may hold its frame, its deadness or a side effect.
        """
        if self._must_wait_for(self.check(node)):
            self._inherit(node, node, self._tensors_read(inputs), bypassed)
        self.rewrite(node, kind, inputs)

    cdef set _tensors_read(self, list inputs):
        cdef list tensors = list(inputs)
        cdef Py_ssize_t index = 0, n_searched = 0
        while index < len(tensors) and n_searched < MAX_NEW_NODES_SEARCHED:
            if tensors[index][0] >= self.graph.n_nodes:
                tensors += self.inputs(tensors[index][0])
                n_searched += 1
            index += 1
        return set(tensors)

    cdef int _inherit(self, node_t node, node_t consumer, set read, bypassed) except -1:
        # Recurses through `bypassed` alone, which a rule spells out.
        cdef vector[node_t] controls
        cdef int32_t slot
        cdef Tensor source
        for slot in range(self.nodes[consumer].n_inputs):
            source = input_of(self, consumer, slot)
            if not self._must_wait_for(source.node) or (source.node, source.port) in read:
                continue
            read.add((source.node, source.port))
            if source.node in bypassed or self.nodes[source.node].flags & (CONST | FED | PINNED) == CONST:
                self.list_controls(source.node, controls)
                self._inherit(node, source.node, read, bypassed)
            else:
                controls.push_back(self.gate_for(consumer, slot))
        for control in controls:
            if self._must_wait_for(control):
                self.append_control(node, control)
        return 0

    def gate_for(self, node_t consumer, int32_t slot):
        """A node to wait for instead of reading this input."""
        producer, _ = self.input(consumer, slot)
        return self.anchor(consumer, slot) if needs_anchor(self.nodes[<node_t> producer].flags) else producer

    def anchor(self, node_t consumer, int32_t slot):
        """An Identity of this input."""
        raise NotImplementedError

    def set_input(self, node_t node, int32_t slot, tensor):
        self.input(node, slot)
        self.rewire(self.nodes[node].first_input + slot, self.tensor_of(tensor))

    def add_control(self, node_t node, node_t producer):
        self.append_control(self.check(node), self.tensor_of((producer, 0)).node)

    def remove_controls(self, node_t node, producers):
        """Remove the node's control inputs from any of `producers`, a set."""
        cdef edge_t edge = self.nodes[self.check(node)].first_control
        while edge != NONE:
            if self.edges[edge].producer != NONE and self.edges[edge].producer in producers:
                self.unlink(edge)
            edge = self.edges[edge].next_control

    def redirect(self, node_t node, dict tensors_by_port):
        """The consumers of these ports of the node read those tensors instead."""
        cdef vector[edge_t] fanout
        cdef Tensor source
        self.list_fanout(self.nodes[self.check(node)].first_data_out, fanout)
        for edge in fanout:
            if self.edges[edge].port in tensors_by_port:
                source = self.tensor_of(tensors_by_port[self.edges[edge].port])
                if source.node != self.edges[edge].consumer:
                    self.rewire(edge, source)
                if source.node != node:
                    self.nodes[node].stand_in = source.node

    def place(self, node_t node, str device=None, bytes colocation=None):
        """Set the node's device, or its serialized `_class` value; b"" for none."""
        cdef Payload old = self.store.payloads[self.payload_at(node)]
        if device is not None:
            old.device = self.store.words.intern(borrow(device.encode()))
        if colocation is not None:
            old.colocation = self.store.words.intern(borrow(colocation))
        self.set_payload(node, self.store.compose(old.kind, old.device, old.colocation, old.notes))

    def drop_side_data(self, dict kinds=None, bint devices=False, bint colocation=False):
        """Of every node; also its device or colocation, if asked. `kinds` maps kind ids to new kinds."""
        cdef node_t node
        cdef Payload old
        cdef dict payloads = {}
        for node in range(<node_t> self.nodes.size()):
            if self.nodes[node].payload not in payloads:
                old = self.store.payloads[self.nodes[node].payload]
                payloads[self.nodes[node].payload] = self.store.compose(
                    self.store.checked_kind(kinds[old.kind]) if kinds and old.kind in kinds else old.kind,
                    EMPTY if devices else old.device,
                    EMPTY if colocation else old.colocation,
                    old.notes,
                )
            self.set_payload(node, payloads[self.nodes[node].payload])

    def rename(self, node_t node, str name):
        """By the commit, no other node may have this name."""
        cdef vector[edge_t] fanout
        self.nodes[self.check(node)].name = self.names.intern(borrow(name.encode()))
        self.nodes[node].flags &= ~INTACT
        self.list_fanout(self.nodes[node].first_data_out, fanout)
        self.list_fanout(self.nodes[node].first_control_out, fanout)
        for edge in fanout:
            self.nodes[self.edges[edge].consumer].flags &= ~INTACT
        self.changed = True

    def set_roles(self, node_t node, flags_t roles):
        self.nodes[self.check(node)].flags = self.nodes[node].flags & ~ROLES | roles & ROLES
        self.orphans.push_back(node)
        self.changed = True

    def drop(self, node_t node):
        """Remove the node, even a root. By the commit, nothing may read it."""
        self.drop_node(self.check(node))

    def sweep(self):
        """Drop now what has lost its last consumer, so that counts of consumers are current."""
        self.drop_orphans()

    def commit(self):
        """The edited graph; `graph` itself if nothing changed."""
        cdef Builder builder = Builder()
        cdef node_t node, producer
        cdef edge_t edge
        cdef Node* entry
        if not self.changed:
            return self.graph
        with nogil:
            self.drop_orphans()
            builder.derive(self.nodes.size(), self.edges.size())
            for node in range(<node_t> self.nodes.size()):
                entry = &self.nodes[node]
                if entry.dropped:
                    continue
                add_node(builder, node, entry.name, entry.payload, entry.flags)
                for edge in range(entry.first_input, entry.first_input + entry.n_inputs):
                    producer = self.edges[edge].producer
                    add_input(builder, producer, self.edges[edge].port, self.nodes[producer].flags)
                edge = entry.first_control
                while edge != NONE:
                    if self.edges[edge].producer != NONE:
                        add_input(builder, self.edges[edge].producer, CONTROL, 0)
                    edge = self.edges[edge].next_control
        return builder.build(self.store, self.names, self.root_mask)
