"""Finds nodes that ask for unknown sizes that an earlier node has asked for."""

from libc.stdint cimport uint64_t
from libcpp.vector cimport vector

from grappler_core.edit cimport Edit, input_of, kind_in
from grappler_core.facts cimport Fact
from grappler_core.flags cimport FED, GATES
from grappler_core.graph cimport Graph, first_control
from grappler_core.types cimport edge_t, node_t

cdef enum:
    MAX_SWEEPS = 8  # over the graph
    GROUPS_PER_SWEEP = 64  # the bits of a word


def find_repeated_queries(Edit edit not None, list nodes, str whole_op, str part_op, may_answer):
    """Pairs of a query among `nodes`, which are in order, and an earlier one with its value and whose subject it needs.

    A query is `whole_op(subject)`, or a `part_op` of that. `may_answer(query)` is asked of the earlier one.
    """
    cdef list groups = _equal_queries(edit, nodes, whole_op, part_op), chosen, pairs = [], answered, others
    cdef vector[uint64_t] needs
    cdef node_t subject
    cdef int bit
    for _ in range(MAX_SWEEPS):
        if not groups:
            break
        chosen, groups = groups[:GROUPS_PER_SWEEP], groups[GROUPS_PER_SWEEP:]
        needs.assign(edit.graph.n_nodes, 0)
        for bit, group in enumerate(chosen):
            subject = group[0][1]
            needs[subject] |= <uint64_t> 1 << bit
        _spread_needs(edit.graph, needs)
        for bit, group in enumerate(chosen):
            first, answered, others = group[0][0], [], []
            for node, subject in group[1:]:
                if needs[subject] >> bit & 1:
                    answered.append((node, first))
                else:
                    others.append((node, subject))
            if answered and may_answer(first):
                pairs += answered
            else:
                others = group[1:]
            if len(others) > 1:
                groups.append(others)
    return pairs


cdef list _equal_queries(Edit edit, list nodes, str whole_op, str part_op):
    # Lists of (query, subject).
    cdef dict by_value = {}
    cdef node_t node, whole, subject
    cdef Fact fact
    for node in nodes:
        if not edit.rewritable(edit.check(node)):
            continue
        kind = kind_in(edit, node)
        whole = input_of(edit, node, 0).node if kind.op == part_op else node
        if not edit.rewritable(whole) or kind_in(edit, whole).op != whole_op:
            continue
        subject, fact = input_of(edit, whole, 0).node, edit.fact((node, 0))
        if subject < edit.graph.n_nodes and fact.elements and None not in fact.elements:
            by_value.setdefault((fact, kind.output_types), []).append((node, subject))
    return [group for group in by_value.values() if len(group) > 1]


cdef void _spread_needs(Graph graph, vector[uint64_t]& needs) noexcept nogil:
    # A node gets the bits of those that it cannot run without, in the same branch and iteration.
    cdef node_t node
    cdef edge_t edge
    for node in range(graph.n_nodes):
        if graph.node_flags[node] & GATES:
            needs[node] = 0
        elif not graph.node_flags[node] & FED:
            for edge in range(graph.indptr[node], first_control(graph, node)):
                needs[node] |= needs[graph.producers[edge]]
