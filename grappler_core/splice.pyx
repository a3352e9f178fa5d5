"""Puts a replacement in the place of what a rule matched, and checks first that no rule can do harm by that.

A match is a list of registers, each holding a tensor. Register 0 is the root: the node that is replaced.
"""

from libc.stdint cimport int32_t

from grappler_core.edit cimport Edit, device_in
from grappler_core.flags cimport CONST, EFFECT, FRAME_EDGE, GATES, NAMED, PURE
from grappler_core.graph cimport is_constant
from grappler_core.ordering cimport forward, gate_for, may_change_later, must_wait_for, replace
from grappler_core.types cimport flags_t, node_t


cdef class Template:
    """A replacement for any match of the same kinds.

    `nodes` are (name suffix, kind, operands), producers first. An operand is (index, port): the index counts through
    the registers and on through the new nodes, and a register's port is -1 for the one that it holds. `result` is the
    operand that equals the root's tensor, or None if the last of the nodes becomes the root.

    The other lists are of registers:
      bypassed  nodes between the root and the leaves, which it no longer reads
      private   those among them that only the match may read
      leaves    the tensors that the root and the bypassed nodes read, but for those nodes' own
      moved     leaves that will be read at another time than before
      freed     leaves that the replacement does not read
      ungraded  leaves that had a gradient and would have none
    `n_excess_bytes` is by how much the new constants pass the growth budget, before any constant is freed.
    """

    def __init__(
        self,
        list nodes not None,
        result,
        *,
        bint covers_all_outputs,
        list bypassed not None,
        list private not None,
        list leaves not None,
        list moved not None,
        list freed not None,
        list ungraded not None,
        Py_ssize_t n_excess_bytes,
    ):
        self.nodes, self.result, self.covers_all_outputs = nodes, result, covers_all_outputs
        self.bypassed, self.private, self.leaves, self.moved, self.freed = bypassed, private, leaves, moved, freed
        self.ungraded, self.n_excess_bytes = ungraded, n_excess_bytes


cdef class Site:
    """One match. For each register, `uses` has the (consumer, input slot) through which it was reached."""

    def __init__(self, Template template not None, list tensors not None, list uses not None):
        self.template, self.tensors, self.uses, self.root = template, tensors, uses, tensors[0][0]

    @property
    def bypassed(self):
        return _nodes_in(self, self.template.bypassed)


cdef list _nodes_in(Site site, list registers):
    return [site.tensors[register][0] for register in registers]


cpdef int check_node(Edit edit, node_t root, node_t node) except -1:
    """Whether the node may be part of a match: the root itself, or an inner node."""
    if not edit.rewritable(edit.check(node)) or edit.nodes[node].flags & GATES:
        return NOT_REWRITABLE
    if node != root and edit.nodes[node].flags & NAMED:
        return INNER_IS_NAMED
    return ALLOWED if device_in(edit, node) == device_in(edit, edit.check(root)) else INNER_IS_ELSEWHERE


cpdef int check_site(Edit edit, Site site) except -1:
    """What else could go wrong, once each node has passed `check_node`."""
    cdef Template template = site.template
    cdef set readers = set(_nodes_in(site, template.bypassed))
    if _replaces_the_node(edit, site):
        readers.add(site.root)
    elif not any([port == site.tensors[0][1] for _, _, port in edit.consumers(site.root)]):
        return OUTPUT_IS_UNREAD
    cdef list private_nodes = _nodes_in(site, template.private)
    if private_nodes and _read_only_by(edit, private_nodes, readers) != private_nodes:
        return INNER_IS_SHARED
    for register in template.moved:
        if may_change_later(edit, site.tensors[register]):
            return MOVES_A_READ
    for node in _nodes_in(site, template.ungraded):
        if not edit.has(node, CONST):
            return LOSES_A_GRADIENT
    if template.n_excess_bytes > 0 and template.n_excess_bytes > _n_bytes_freed(edit, site):
        return GROWS_THE_FILE
    return ALLOWED


cdef bint _replaces_the_node(Edit edit, Site site) except -1:
    # Otherwise the root stays for its other outputs, and only the consumers of this one get the replacement.
    if site.template.covers_all_outputs or len(edit.kind(site.root).output_types) == 1:
        return True
    if site.tensors[0][1] or edit.has_named_later_outputs(site.root):
        return False
    return not any([port for _, _, port in edit.consumers(site.root)])


cdef list _read_only_by(Edit edit, list nodes, set readers):
    # It counts from the readers' side, since a popular node has far more consumers than they have inputs.
    cdef dict n_reads = dict.fromkeys(nodes, 0)
    for reader in readers:
        for producer, _ in edit.inputs(reader):
            if producer in n_reads:
                n_reads[producer] += 1
    return [node for node in nodes if n_reads[node] == edit.n_consumers(node) and not edit.is_needed_as_node(node)]


cdef Py_ssize_t _n_bytes_freed(Edit edit, Site site) except -1:
    cdef set dying = {site.root, *_nodes_in(site, site.template.private)}
    cdef set freed = set(_nodes_in(site, site.template.freed))
    freed -= {site.tensors[leaf][0] for leaf in set(site.template.leaves).difference(site.template.freed)}
    constants = _read_only_by(edit, [node for node in freed if edit.is_constant(node)], dying)
    return sum([edit.catalog.encoded_size(edit.kind(node)) for node in constants])


cpdef splice(Edit edit, Site site):
    """Build the replacement. The root keeps its name and device, and goes on waiting for whatever mattered."""
    cdef Template template = site.template
    cdef node_t root = site.root, node
    cdef list values = list(site.tensors)
    cdef Py_ssize_t n_added = len(template.nodes) - (template.result is None)
    cdef list passed = _nodes_in(site, template.bypassed)
    if not _replaces_the_node(edit, site):
        passed.append(root)
        root = edit.add("/output", edit.catalog.identity(edit.dtype(values[0])), [values[0]], root)
        edit.redirect(site.root, {values[0][1]: (root, 0)})
    for suffix, kind, operands in template.nodes[:n_added]:
        inputs = [_tensor(values, operand) for operand in operands]
        node = edit.add(suffix, kind, inputs, root)
        if edit.nodes[root].history & GATES or not edit.nodes[node].flags & PURE:
            _gate(edit, site, node, inputs, values[len(site.tensors):])
        values.append((node, 0))

    bypassed = {node for node in passed if not edit.nodes[node].flags & EFFECT}  # a side effect still has to happen
    if template.result is None:
        _, kind, operands = template.nodes[n_added]
        replace(edit, root, kind, [_tensor(values, operand) for operand in operands], bypassed)
    else:
        forward(edit, root, _tensor(values, template.result), bypassed)
    edit.drop_orphans()


cdef tuple _tensor(list values, operand):
    index, port = operand
    return values[index] if port < 0 else (values[index][0], port)


cdef int _gate(Edit edit, Site site, node_t node, list inputs, list earlier) except -1:
    # A new node runs where and when the root does. In a branch that is not taken, it might fail.
    cdef flags_t flags = edit.nodes[node].flags
    cdef list gates
    if flags & CONST:  # it cannot fail, so its frame is all that matters
        gates = _gates(edit, site, inputs, FRAME_EDGE, True)
    elif not flags & PURE:
        gates = _gates(edit, site, inputs, 0, False)
    elif any([(producer, 0) in earlier and not edit.has(producer, CONST) for producer, _ in inputs]):
        return 0  # it follows a new node that is gated
    else:
        gates = _gates(edit, site, inputs, GATES, False)
    for gate in gates:
        edit.append_control(node, gate)
    return 0


cdef list _gates(Edit edit, Site site, list inputs, flags_t behind, bint one_will_do):
    # What the match waits for, besides `inputs`, and has these flags behind it; with none, whatever matters.
    cdef list gates = [], waiting = [site.root, *_nodes_in(site, site.template.bypassed)]
    cdef node_t node, consumer
    cdef int32_t slot
    for leaf in site.template.leaves:
        node = edit.check(site.tensors[leaf][0])
        if site.tensors[leaf] in inputs or not _matters(edit, node, behind):
            continue
        if is_constant(edit.nodes[node].flags):
            waiting.append(node)  # waiting for it would keep it
            continue
        consumer, slot = site.uses[leaf]
        gates.append(gate_for(edit, consumer, slot))
        if one_will_do:
            return gates
    gates += [control for node in waiting for control in edit.controls(node) if _matters(edit, control, behind)]
    return gates[:1] if one_will_do else gates


cdef bint _matters(Edit edit, node_t node, flags_t behind) except -1:
    return edit.nodes[node].history & behind != 0 if behind else must_wait_for(edit, node)
