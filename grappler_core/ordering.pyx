"""Changes to a graph that keep its order.

An input can matter for more than its value: a side effect may lie behind it, or the branch or loop that its consumer
runs in. When a node stops reading such an input, it has to go on waiting for it, through a control input.
"""

from libc.stdint cimport int32_t
from libcpp.vector cimport vector

from grappler_core.edit cimport Edit, device_in, input_of, kind_in
from grappler_core.flags cimport ALIASES, EFFECT, FED, FRAME_EDGE, IDENTITY, NAMED, OPAQUE, READS, REF_OUTPUT, RESULT
from grappler_core.graph cimport is_constant, needs_anchor, order_matters
from grappler_core.types cimport Tensor, node_t

cdef enum:
    MAX_NEW_NODES_SEARCHED = 16  # for the tensors that a replacement still reads
    MAX_ALIASES_FOLLOWED = 32
    MAX_CONTROLS_COPIED = 16


cpdef bint must_wait_for(Edit edit, node_t node) except -1:
    """Whether there are side effects, deadness or a frame behind the node, or reads that may race."""
    return order_matters(edit.nodes[edit.check(node)].history, edit.graph.any_flags) != 0


cpdef bint may_change_later(Edit edit, tuple tensor) except -1:
    """Whether the tensor may be a reference variable's own buffer, which an assignment overwrites.

    Then it matters when an op reads it: `v * 1` is a snapshot, and `v` is not.
    """
    cdef vector[node_t] queue
    cdef size_t n_followed = 0
    cdef node_t node
    cdef int32_t slot
    if not (edit.graph.any_flags & REF_OUTPUT and edit.graph.any_flags & (EFFECT | RESULT)):
        return False
    queue.push_back(edit.check(tensor[0]))
    while n_followed < queue.size():
        node = queue[n_followed]
        if edit.nodes[node].flags & REF_OUTPUT or n_followed > MAX_ALIASES_FOLLOWED:
            return True
        if edit.nodes[node].flags & ALIASES and edit.nodes[node].history & (READS | EFFECT):
            for slot in range(edit.nodes[node].n_inputs):
                queue.push_back(input_of(edit, node, slot).node)
        n_followed += 1
    return False


cpdef node_t gate_for(Edit edit, node_t consumer, int32_t slot) except -1:
    """A node to wait for instead of reading this input."""
    cdef node_t producer = edit.input(consumer, slot)[0]
    return _anchor(edit, consumer, slot) if needs_anchor(edit.nodes[producer].flags) else producer


cdef node_t _anchor(Edit edit, node_t consumer, int32_t slot) except -1:
    # An Identity of the input. Waiting for it means waiting for that one output of a Switch, or for a fed value.
    cdef tuple tensor = edit.input(consumer, slot)
    cdef node_t anchor = edit.anchors.get(tensor, consumer)
    if anchor != consumer and not edit.nodes[anchor].dropped:
        return anchor
    for anchor, _, port in edit.consumers(tensor[0]):
        if edit.nodes[anchor].flags & (IDENTITY | FED) == IDENTITY and not edit.nodes[anchor].n_controls:
            if port == tensor[1] and anchor != consumer:
                break
    else:
        types = kind_in(edit, consumer).input_types  # too few, if the consumer is unknown or malformed
        identity = edit.catalog.identity(types[slot] if slot < len(types) else edit.dtype(tensor))
        anchor = edit.add("/anchor", identity, [tensor], tensor[0])
    edit.anchors[tensor] = anchor
    return anchor


cdef node_t add_source(Edit edit, str suffix, kind, node_t beside) except -1:
    # A new node without inputs, in the loop frame of the inputs of `beside`, which is no Merge.
    cdef node_t node = edit.add(suffix, kind, [], beside)
    if edit.nodes[beside].history & FRAME_EDGE:
        for gate in [gate_for(edit, beside, 0)] if edit.nodes[beside].n_inputs else edit.controls(beside):
            edit.append_control(node, gate)
    return node


def add_constant(Edit edit not None, str suffix, array, node_t beside):
    """The tensor of a new Const that `beside` can read, whatever loop it is in."""
    return add_source(edit, suffix, edit.catalog.constant(array), beside), 0


cpdef replace(Edit edit, node_t node, kind, list inputs, bypassed=()):
    """`Edit.rewrite`, but the node goes on waiting for whatever of its old inputs mattered.

    It takes over the control inputs of `bypassed` producers and of constants, and waits for the
    other producers that it no longer reads.
    """
    if must_wait_for(edit, node):
        _inherit(edit, node, node, _tensors_read(edit, inputs), bypassed)
    edit.rewrite(node, kind, inputs)


cdef set _tensors_read(Edit edit, list inputs):
    cdef list tensors = list(inputs)
    cdef Py_ssize_t index = 0, n_searched = 0
    while index < len(tensors) and n_searched < MAX_NEW_NODES_SEARCHED:
        if tensors[index][0] >= edit.graph.n_nodes:
            tensors += edit.inputs(tensors[index][0])
            n_searched += 1
        index += 1
    return set(tensors)


cdef int _inherit(Edit edit, node_t node, node_t consumer, set read, bypassed) except -1:
    # Recurses through `bypassed` alone, which is no deeper than a pattern.
    cdef vector[node_t] controls
    cdef int32_t slot
    cdef Tensor source
    for slot in range(edit.nodes[consumer].n_inputs):
        source = input_of(edit, consumer, slot)
        if not must_wait_for(edit, source.node) or (source.node, source.port) in read:
            continue
        read.add((source.node, source.port))
        if source.node in bypassed or is_constant(edit.nodes[source.node].flags):
            _gather_many_controls(edit, source.node)
            edit.list_controls(source.node, controls)
            _inherit(edit, node, source.node, read, bypassed)
        else:
            controls.push_back(gate_for(edit, consumer, slot))
    for control in controls:
        if must_wait_for(edit, control):
            edit.append_control(node, control)
    return 0


cdef int _gather_many_controls(Edit edit, node_t node) except -1:
    # In one NoOp. Copying them all to each reader, or along a chain, would take the square of their number.
    cdef vector[node_t] controls
    if edit.nodes[node].n_controls <= MAX_CONTROLS_COPIED or edit.nodes[node].flags & OPAQUE:
        return 0
    cdef node_t group = edit.add("/controls", edit.catalog.kind("NoOp"), [], node)
    edit.list_controls(node, controls)
    for control in controls:
        edit.append_control(group, control)
    edit.clear_controls(node)
    return edit.append_control(node, group)


cpdef forward(Edit edit, node_t node, tuple tensor, bypassed=()):
    """The node's first output, the only one that is read, equals `tensor`.

    The node becomes an Identity, which stays only while it holds a name, an order or a device.
    """
    cdef node_t source = edit.check(tensor[0])
    replace(edit, node, edit.catalog.identity(edit.kind(node).output_types[0]), [tensor], bypassed)
    if edit.nodes[node].flags & NAMED or edit.nodes[node].n_controls or edit.nodes[source].flags & REF_OUTPUT:
        return
    if device_in(edit, node) == device_in(edit, source):
        edit.redirect(node, {0: tensor})


def make_constant(Edit edit not None, node_t node, dict kinds):
    """These outputs of a pure node equal these Consts, by port. Returns whether that changes anything."""
    if len(edit.kind(node).output_types) == 1:
        replace(edit, node, kinds[0], [])
        return True
    read = sorted({port for _, _, port in edit.consumers(node)} & kinds.keys())
    constants = {port: (edit.add(f"/output_{port}", kinds[port], [], node), 0) for port in read}
    for constant, _ in constants.values() if must_wait_for(edit, node) else ():
        edit.append_control(constant, node)
    edit.redirect(node, constants)
    return bool(constants)
