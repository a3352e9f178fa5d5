"""Drops what the roots do not need, and wires around nodes that only hand a value on."""

from grappler.graph.core import Edit, Graph
from grappler.ops.traits import RECEIVES, SENDS
from grappler.rewrite.context import Context
from grappler.rewrite.trace import Trace
from grappler.schema.dtypes import Array
from grappler_core import prune
from grappler_core.flags import GATES, IDENTITY_N

_REASONS_TO_STAY = {
    prune.IS_NAMED: "it is fetched, fed or kept",
    prune.IS_OPAQUE: "a gradient, a compiler or an in-place op depends on it",
    prune.HAS_CONTROL_INPUT: "it holds a control dependency",
    prune.HAS_CONTROL_CONSUMER: "another node has a control dependency on it",
    prune.FOLLOWS_SWITCH: "it marks one branch of a Switch",
    prune.FEEDS_MERGE: "it feeds a Merge",
    prune.ADDS_EDGES: "handing its control dependencies to each consumer would add edges",
    prune.CROSSES_DEVICES: "its input is on a different device",
    prune.READS_REFERENCE: "it reads a reference variable",
    prune.TOUCHES_CALL: "it is next to a direct function call",
}


def run(graph: Graph, context: Context) -> Graph:
    verdicts = prune.close_fanin(graph, _senders(graph))
    if graph.has_any(IDENTITY_N) and (needed_ports := prune.find_idle_ports(graph, verdicts)):
        narrowed = _narrow(graph, needed_ports)
        context.trace.lost(graph, narrowed, "is dropped: it only fed a port of an IdentityN that nothing reads")
        graph = narrowed
        verdicts = prune.close_fanin(graph, _senders(graph))
    prune.select_trivial(graph, verdicts)
    for node in context.trace.subjects(graph):
        _report(context.trace, graph, node, verdicts)
    return prune.forward_inputs(graph, verdicts)


def _report(trace: Trace, graph: Graph, node: int, verdicts: Array) -> None:
    if verdicts[node] == prune.UNREACHED:
        trace.changed(graph, node, "is dropped: nothing that is fetched or kept needs it")
    elif verdicts[node] == prune.BYPASSED:
        source = node
        while verdicts[source] == prune.BYPASSED and graph.inputs(source):
            source = graph.inputs(source)[0][0]
        trace.changed(graph, node, "is bypassed: it computes nothing", source)
    elif verdicts[node] != prune.NEEDED:
        trace.stays(graph, node, _REASONS_TO_STAY[verdicts[node]])


def _senders(graph: Graph) -> dict[int, int]:
    """The _Send of each _Recv that has one."""
    if not graph.has_any(GATES) or not (receives := graph.with_ops(RECEIVES)):
        return {}
    sends = {graph.kind(node).attrs.get("tensor_name"): node for node in graph.with_ops(SENDS)}
    return {node: sends[name] for node in receives if (name := graph.kind(node).attrs.get("tensor_name")) in sends}


def _narrow(graph: Graph, needed_ports: dict[int, list[int]]) -> Graph:
    edit = Edit(graph)
    for node, ports in needed_ports.items():
        if not edit.is_rewritable(node):
            continue
        kind, inputs = edit.kind(node), edit.inputs(node)
        # Whatever reads another port is about to be dropped, and needs only to be well formed until then.
        edit.redirect(node, dict(enumerate(inputs)) | {old: (node, new) for new, old in enumerate(ports)})
        narrower = edit.catalog.modified(kind, T=[kind.output_types[port] for port in ports])
        edit.rewrite(node, narrower, [inputs[port] for port in ports])
    return edit.commit()
