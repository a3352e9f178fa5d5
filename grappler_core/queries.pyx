"""Questions about a whole graph that one sweep answers."""

from libc.stdint cimport int32_t, uint8_t
from libcpp.vector cimport vector

from grappler_core.catalog cimport op_of
from grappler_core.flags cimport ALIASES, COLOCATED, CONST, FED, GATES, PURE
from grappler_core.graph cimport Graph, device_of, first_control
from grappler_core.table cimport find, key_of
from grappler_core.types cimport NONE, Span, edge_t, flags_t, node_t, span_of
from grappler_core.wire cimport Field, next_field

cdef enum:
    LOCATION_PREFIX_BYTES = 5  # "loc:@"


def matching(Graph graph not None, dict producer_ops):
    """The nodes whose op is a key, with a data input from one of its ops; None asks for no input."""
    cdef list by_op = [producer_ops.get(op, False) for op in graph.catalog.op_names]
    cdef node_t node
    cdef edge_t edge
    nodes = []
    for node in range(graph.n_nodes):
        wanted = by_op[op_of(graph.catalog, graph.payloads[node])]
        if wanted is None:
            nodes.append(node)
        elif wanted is not False:
            for edge in range(graph.indptr[node], first_control(graph, node)):
                if graph.catalog.op_name(graph.payloads[graph.producers[edge]]) in <frozenset?> wanted:
                    nodes.append(node)
                    break
    return nodes


def constant_cone(Graph graph not None):
    """The pure nodes, in order, that compute from unfed constants alone."""
    cdef vector[uint8_t] constant = vector[uint8_t](graph.n_nodes)
    cdef node_t node
    cdef edge_t edge, end
    nodes = []
    for node in range(graph.n_nodes if graph.any_flags & CONST else 0):
        if graph.node_flags[node] & (PURE | FED | GATES) != PURE:
            continue
        end = first_control(graph, node)
        edge = graph.indptr[node]
        while edge < end and constant[graph.producers[edge]]:
            edge += 1
        if edge == end > graph.indptr[node]:
            nodes.append(node)
        constant[node] = edge == end > graph.indptr[node] or graph.node_flags[node] & CONST != 0
    return nodes


def sharing_buffers_with(Graph graph not None, flags_t flags):
    """The nodes whose output buffer may reach a node with any of these flags."""
    cdef vector[uint8_t] reached = vector[uint8_t](graph.n_nodes)
    cdef vector[node_t] stack = graph.having(flags)
    cdef node_t node
    cdef edge_t edge
    while not stack.empty():
        node = stack.back()
        stack.pop_back()
        for edge in range(graph.indptr[node], first_control(graph, node)):
            if not reached[graph.producers[edge]] and graph.node_flags[graph.producers[edge]] & ALIASES:
                stack.push_back(graph.producers[edge])
            reached[graph.producers[edge]] = True
    return [node for node in range(graph.n_nodes) if reached[node]]


def downstream_of(Graph graph not None, list nodes):
    """For each node, whether it is one of these or comes after one, within one pass through a loop."""
    cdef bytearray reached = bytearray(graph.n_nodes)
    cdef node_t node
    cdef edge_t edge
    for node in nodes:
        reached[graph.check(node)] = True
    for node in range(graph.n_nodes):
        for edge in range(graph.indptr[node], graph.indptr[node + 1]):
            reached[node] |= reached[graph.producers[edge]]
    return reached


def spans_devices(Graph graph not None):
    cdef node_t node
    for node in range(1, graph.n_nodes):
        if device_of(graph, node) != device_of(graph, 0):
            return True
    return False


def colocated_with_missing(Graph graph not None):
    """The nodes that are colocated with a name that the graph lacks."""
    cdef Field strings, item
    cdef Span value
    cdef node_t node
    cdef int32_t name
    nodes = []
    for node in graph.having(COLOCATED):
        value = key_of(graph.catalog.words, graph.catalog.payloads[graph.payloads[node]].colocation)
        if not next_field(&value, &strings) or strings.tag != 0x0A:
            continue
        while next_field(&strings.body, &item):
            if item.tag == 0x12 and item.body.size >= LOCATION_PREFIX_BYTES:
                item.body = span_of(item.body.data + LOCATION_PREFIX_BYTES, item.body.size - LOCATION_PREFIX_BYTES)
                name = find(graph.names, item.body)
                if name == NONE or graph.named(name) == NONE:
                    nodes.append(node)
                    break
    return nodes
