"""Changes to a graph. Reads see them at once, each costs what it touches, and a commit is O(nodes + edges)."""

from libc.stdint cimport int32_t
from libcpp.vector cimport vector

from grappler_core.builder cimport Builder, add_input, add_node
from grappler_core.catalog cimport EMPTY, Payload, traits_of
from grappler_core.flags cimport EFFECT, FED, FIRST_OUTPUT_ONLY, FRAME_EDGE, GATES, INTACT, OPAQUE, READS, ROLES
from grappler_core.graph cimport Graph, is_constant
from grappler_core.table cimport advise_huge_pages, key_of
from grappler_core.types cimport CONTROL, NONE, Tensor, borrow, edge_t, flags_t, node_t


cdef class Edit(Nodes):
    """Nodes keep their ids of `graph`, and new ones follow. A tensor is (node, port).

    A node that loses its last consumer is dropped, unless it is a root. A write here does just what it says;
    those of `ordering` also keep what a node waited for. `analyze` gives a graph's Facts, if shapes will be asked for.
    """

    def __init__(self, Graph graph not None, analyze=None):
        cdef node_t node
        cdef edge_t edge
        self.graph, self.catalog, self.names, self.root_mask = graph, graph.catalog, graph.names, graph.root_mask
        self.analyze, self.anchors = analyze, {}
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
        cdef flags_t flags = traits_of(self.catalog, payload), history = flags & (GATES | FRAME_EDGE | EFFECT | READS)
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
        self.nodes[node].flags = self.nodes[node].flags & ROLES | traits_of(self.catalog, payload)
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

    cdef flags_t flags_at(self, node_t node) except -1:
        return self.nodes[self.check(node)].flags

    @property
    def n_nodes(self):
        """Dropped ones included."""
        return self.nodes.size()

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
            if self.catalog.op_name(self.nodes[input_of(self, node, slot).node].payload) in ops:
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

    def follows(self, node_t node, flags_t traits):
        """Whether the node or its fanin has one of these flags, which are among GATES, FRAME_EDGE, EFFECT and READS."""
        return self.nodes[self.check(node)].history & traits != 0

    def is_rewritable(self, node_t node):
        """Whether the node is there, well formed, and sure to compute what its op says."""
        return self.rewritable(self.check(node))

    cdef bint rewritable(self, node_t node) except -1:
        if self.nodes[node].dropped or self.nodes[node].flags & (FED | OPAQUE):
            return False
        return kind_in(self, node).n_inputs == self.nodes[node].n_inputs

    def producer(self, tensor, ops):
        """The node of `tensor`, if that is the first output of a rewritable one of these ops."""
        node, port = tensor
        return node if port == 0 and self.op(node) in ops and self.rewritable(node) else None

    def is_private(self, node_t node):
        """Whether just one edge leaves the node, so that it goes when that does."""
        return self.n_consumers(node) == 1 and not self.is_needed_as_node(node)

    def has_named_later_outputs(self, node_t node):
        """Whether a run may fetch an output of the node other than its first."""
        return self.is_root(node) and not self.has(node, FIRST_OUTPUT_ONLY)

    def constant(self, tensor):
        """The value of a Const that no feed overrides, or None."""
        node, port = tensor
        return kind_in(self, node).value if port == 0 and is_constant(self.flags_at(node)) else None

    cpdef fact(self, tensor):
        """What the shape analysis knows of the tensor. It runs when this is first asked."""
        if self.constant(tensor) is not None:
            return kind_in(self, tensor[0]).fact
        if self.facts is None:
            self.facts = self.analyze(self.graph)
        return self.facts.of(tensor)

    def shape(self, tensor):
        return self.fact(tensor).shape

    # Writes.

    def add(self, str suffix, kind, list inputs, node_t beside):
        """A new node on the device of `beside`, with its colocation, and named after it."""
        cdef Payload like = self.catalog.payloads[self.payload_at(beside)]
        cdef int32_t name = self.names.fresh(key_of(self.names, self.nodes[beside].name), borrow(suffix.encode()))
        cdef int32_t kind_id = self.catalog.checked_kind(kind)
        cdef node_t node = self.new_node(name, self.catalog.compose(kind_id, like.device, like.colocation, EMPTY))
        for tensor in inputs:
            self.append_input(node, self.tensor_of(tensor))
        return node

    def add_op(self, str suffix, str op, list inputs, node_t beside, **attrs):
        """`add`, for a standard op. Returns its first output."""
        return self.add(suffix, self.catalog.kind(op, **attrs), inputs, beside), 0

    def create(self, str name, kind, list inputs):
        """A new node on no device. If the name was ever used, a number is added."""
        cdef int32_t payload = self.catalog.compose(self.catalog.checked_kind(kind), EMPTY, EMPTY, EMPTY)
        cdef node_t node = self.new_node(self.names.fresh(borrow(name.encode()), borrow(b"")), payload)
        for tensor in inputs:
            self.append_input(node, self.tensor_of(tensor))
        return node

    def rewrite(self, node_t node, kind, list inputs=None):
        """Give the node another kind and, if given, data inputs. Nothing of the old inputs carries over."""
        self.set_payload(node, self.catalog.with_kind(self.payload_at(node), self.catalog.checked_kind(kind)))
        if inputs is not None:
            self.clear_inputs(node)
            for tensor in inputs:
                self.append_input(node, self.tensor_of(tensor))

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
        cdef Payload old = self.catalog.payloads[self.payload_at(node)]
        if device is not None:
            old.device = self.catalog.words.intern(borrow(device.encode()))
        if colocation is not None:
            old.colocation = self.catalog.words.intern(borrow(colocation))
        self.set_payload(node, self.catalog.compose(old.kind, old.device, old.colocation, old.notes))

    def drop_side_data(self, dict kinds=None, bint devices=False, bint colocation=False):
        """Of every node; also its device or colocation, if asked. `kinds` maps kind ids to new kinds."""
        cdef node_t node
        cdef Payload old
        cdef dict payloads = {}
        for node in range(<node_t> self.nodes.size()):
            if self.nodes[node].payload not in payloads:
                old = self.catalog.payloads[self.nodes[node].payload]
                payloads[self.nodes[node].payload] = self.catalog.compose(
                    self.catalog.checked_kind(kinds[old.kind]) if kinds and old.kind in kinds else old.kind,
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
        return builder.build(self.catalog, self.names, self.root_mask)
