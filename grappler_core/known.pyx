"""Makes constants of the tensors whose every element the shape analysis knows."""

from grappler_core.edit cimport Edit, input_of, kind_in
from grappler_core.facts cimport Fact
from grappler_core.flags cimport FED, GATES, IDENTITY, PURE, SWITCH
from grappler_core.types cimport node_t

from grappler_core.ordering import make_constant


def replace_known(Edit edit not None, facts, nodes, frozenset dtypes not None, constants):
    """Returns the nodes that it replaced, and their readers. `constants[dtype, fact]` is the kind of such a Const."""
    cdef list replaced = [], readers = []
    cdef node_t node
    for node in nodes:
        if not _may_become_constant(edit, edit.check(node)):
            continue
        kinds = {}
        for port, dtype in enumerate(kind_in(edit, node).output_types):
            if dtype in dtypes and (<Fact?> (fact := facts.of((node, port)))).has_known_value():
                kinds[port] = constants[dtype, fact]
        consumers = edit.consumers(node) if kinds else ()
        if kinds and make_constant(edit, node, kinds):
            edit.drop_orphans()
            replaced.append(node)
            readers += [consumer for consumer, _, _ in consumers]
    return replaced, readers


cdef bint _may_become_constant(Edit edit, node_t node) except -1:
    if edit.nodes[node].flags & (PURE | GATES) != PURE or not edit.rewritable(node):
        return False
    # In the place of such an Identity, a constant would need just such a node to wait for.
    return not (edit.nodes[node].flags & IDENTITY and edit.nodes[input_of(edit, node, 0).node].flags & (SWITCH | FED))
