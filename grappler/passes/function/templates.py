"""A body prepared for the stamping kernel, and the names in a copy that are the call's own."""

from functools import partial

from grappler.functions.body import Body
from grappler.functions.calls import is_direct_call
from grappler.graph.attributes import encode_colocation
from grappler.graph.core import Edit, Graph
from grappler.graph.kinds import Kind
from grappler.ops.traits import ENTERS, EXITS
from grappler_core import queries
from grappler_core.flags import ARGUMENT, COLOCATED, EFFECT, GATES, MERGE, READS, RESULT, SWITCH
from grappler_core.prune import close_fanin
from grappler_core.stamp import Stamp


def control_flow_objection(body: Body) -> str | None:
    """Why a body with Switch and Merge nodes would not behave as its call does."""
    graph = body.graph
    if not graph.has_any(GATES):
        return None
    maybe_dead: set[int] = set()
    for node in range(graph.n_nodes):
        producers = [producer for producer, _ in graph.inputs(node)]
        if graph.has(node, MERGE):
            if any(graph.has(producer, ARGUMENT) for producer in producers):
                return "a Merge reads an argument, and would run even if the call is dead"
        elif graph.op(node) not in EXITS and (
            graph.has(node, SWITCH) or maybe_dead & {*producers, *graph.controls(node)}
        ):
            maybe_dead.add(node)
    if maybe_dead.intersection(graph.having(RESULT)):
        return "a Switch reaches a result without passing a Merge"
    awaited = close_fanin(graph, roots=graph.having(RESULT))
    if not all(awaited[node] for node in graph.having(EFFECT)):
        return "no result waits for a side effect among its Switches"
    return None


def make_stamp(body: Body, call: Kind) -> Stamp:
    graph, catalog = body.graph, body.graph.catalog
    identities = {dtype: catalog.kind("Identity", T=dtype) for dtype in {*call.input_types, *call.output_types}}
    no_op = catalog.kind("NoOp")
    enters = graph.with_ops(ENTERS) if graph.has_any(GATES) else []
    placed = [node for node in range(graph.n_nodes) if graph.device(node)] if queries.spans_devices(graph) else []
    needs_finish = enters or placed or graph.has_any(COLOCATED)
    return Stamp(
        graph,
        [(node, identities[dtype]) for node, dtype in zip(body.arguments, call.input_types, strict=True)],
        [(node, identities[dtype]) for node, dtype in zip(body.results, call.output_types, strict=True)],
        _awaited(body),
        no_op,
        catalog.kind("IdentityN", T=call.output_types) if call.output_types else no_op,
        partial(_finish, enters, placed) if needs_finish else None,
    )


def _awaited(body: Body) -> list[int]:
    """A call runs every stateful node of its function, whether or not a result needs it."""
    graph = body.graph
    if not graph.has_any(GATES):
        return graph.having(EFFECT | READS)
    if not graph.has_any(EFFECT | READS):
        return []
    # Those nodes may be dead or in a loop, but they lead to these.
    ends = [*graph.controls(body.control_result), *(graph.inputs(node)[0][0] for node in body.results)]
    return [node for node in ends if not graph.has(node, ARGUMENT)]


def _finish(enters: list[int], placed: list[int], stamp: Stamp, edit: Edit, call: int) -> None:
    body: Graph = stamp.body
    for node in enters:
        kind = body.kind(node)
        frame_name = edit.name(call).encode() + b"/" + kind.attrs.get("frame_name", b"")
        edit.rewrite(stamp.copy_of(node), edit.catalog.modified(kind, frame_name=frame_name))
    for node in body.having(COLOCATED):
        targets = (target for target in map(body.find, body.colocation(node)) if target is not None)
        names = sorted(edit.name(stamp.copy_of(target)) for target in targets if not body.has(target, RESULT))
        edit.place(stamp.copy_of(node), colocation=encode_colocation(names))
    if outer := edit.device(call):
        for node in placed:
            device = outer if is_direct_call(edit.kind(call)) else _completed(body.device(node), outer)
            edit.place(stamp.copy_of(node), device)


def _completed(device: str, outer: str) -> str:
    """`device`, with the parts that it leaves open taken from `outer`."""
    own, inherited = _parts(device), _parts(outer)
    parts = inherited | own
    return "".join(f"/{parts[key]}" for key in ("job", "replica", "task", "device") if key in parts)


def _parts(device: str) -> dict[str, str]:
    keyed = ((part.partition(":")[0], part) for part in device.split("/") if part)
    return {key if key in ("job", "replica", "task") else "device": part for key, part in keyed}
