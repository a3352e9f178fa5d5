"""Drops what the roots do not need, and wires around nodes that only hand a value on."""

from grappler.graph.core import Edit, Graph
from grappler.graph.traits import RECEIVES, SENDS
from grappler.passes.base.context import Context
from grappler_core import prune
from grappler_core.flags import GATES, IDENTITY_N

_VERDICTS = {
    prune.UNREACHED: "is dropped: nothing that is fetched or kept needs it",
    prune.IS_NAMED: "stays: it is fetched, fed or kept",
    prune.IS_OPAQUE: "stays: a gradient, a compiler or an in-place op depends on it",
    prune.HAS_CONTROL_INPUT: "stays: it holds a control dependency",
    prune.HAS_CONTROL_CONSUMER: "stays: another node has a control dependency on it",
    prune.FOLLOWS_SWITCH: "stays: it marks one branch of a Switch",
    prune.FEEDS_MERGE: "stays: it feeds a Merge",
    prune.ADDS_EDGES: "stays: handing its control dependencies to each consumer would add edges",
    prune.CROSSES_DEVICES: "stays: its input is on a different device",
    prune.READS_REFERENCE: "stays: it reads a reference variable",
    prune.TOUCHES_CALL: "stays: it is next to a direct function call",
}


def run(graph: Graph, context: Context) -> Graph:
    verdicts = prune.close_fanin(graph, _senders(graph))
    if graph.has_any(IDENTITY_N) and (needed_ports := prune.find_idle_ports(graph, verdicts)):
        narrowed = _narrow(graph, needed_ports)
        if context.watched(graph) is not None and context.watched(narrowed) is None:
            context.note("is dropped: it only fed a port of an IdentityN that nothing reads")
        graph = narrowed
        verdicts = prune.close_fanin(graph, _senders(graph))
    prune.select_trivial(graph, verdicts)
    if (node := context.watched(graph)) is not None:
        if verdicts[node] == prune.BYPASSED:
            source = node
            while verdicts[source] == prune.BYPASSED and graph.inputs(source):
                source = graph.inputs(source)[0][0]
            context.note("is bypassed: it computes nothing", graph.name(source) if source != node else None)
        elif verdicts[node] != prune.NEEDED:
            context.note(_VERDICTS[verdicts[node]])
    return prune.forward_inputs(graph, verdicts)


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
