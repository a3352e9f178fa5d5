"""Removes v1 loops whose condition fails at once."""

from collections.abc import Iterable

from grappler.graph.core import Edit, Graph
from grappler.ops.traits import ENTERS
from grappler.passes.loop.deadness import Deadness, drop_unneeded, producers_of
from grappler.passes.loop.first_test import fails_at_once
from grappler.rewrite.context import Context
from grappler.schema.dtypes import Array
from grappler_core import ordering
from grappler_core.flags import EFFECT, FED, GATES, NEXT_ITERATION, OPAQUE


def skip_idle_loops(graph: Graph, context: Context) -> Graph:
    """Each Exit becomes an Identity of what its variable starts with."""
    if not (tests := graph.with_ops({"LoopCond"})):
        return graph
    edit = Edit(graph)
    for test in tests:  # an outer loop comes before those in its body
        if edit.is_rewritable(test) and _is_idle(edit, test) and (nodes := _skip(edit, test)):
            context.trace.hits["skip_idle_loop"] += 1
            for node in nodes:
                context.trace.changed(edit, node, "is skipped: its loop never runs")
    return edit.commit()


def _entry_of(edit: Edit, merge: int) -> int | None:
    """The Enter of a loop variable's Merge."""
    if edit.op(merge) != "Merge" or not edit.is_rewritable(merge) or edit.controls(merge):
        return None
    entries = [tensor for tensor in edit.inputs(merge) if not edit.has(tensor[0], NEXT_ITERATION)]
    return edit.producer(entries[0], {"Enter"}) if len(entries) == 1 else None


def _is_idle(edit: Edit, test: int) -> bool:
    def start_value(node: int) -> Array | None:
        enter = edit.producer((node, 0), {"Enter"}) if edit.op(node) == "Enter" else _entry_of(edit, node)
        return None if enter is None else edit.constant(edit.input(enter, 0))

    return fails_at_once(edit, edit.input(test, 0), start_value)


def _behind(edit: Edit, nodes: Iterable[int], frame: bytes, stop: int = 0) -> set[int]:
    """The nodes and their fanin, back to the Enters of the frame, without nodes that have the flag `stop`."""
    queue = list(nodes)
    seen = set(queue)
    for node in queue:
        if not _enters(edit, node, frame):
            found = {other for other in producers_of(edit, node) if other not in seen and not edit.has(other, stop)}
            seen |= found
            queue += found
    return seen


def _enters(edit: Edit, node: int, frame: bytes) -> bool:
    return edit.op(node) in ENTERS and edit.attrs(node).get("frame_name") == frame


def _skip(edit: Edit, test: int) -> set[int]:
    """Returns the nodes of the loop; none if it stays."""
    switches = [node for node, slot, _ in edit.consumers(test) if slot == 1 and edit.op(node) == "Switch"]
    entries: dict[int, int] = {}  # by Exit
    for switch in switches:
        for node, _, port in edit.consumers(switch):
            if port == 0:
                merge, merge_port = edit.input(switch, 0)
                if edit.op(node) != "Exit" or merge_port or (enter := _entry_of(edit, merge)) is None:
                    return set()
                entries[node] = enter
    if not entries:
        return set()
    frame = edit.attrs(next(iter(entries.values())))["frame_name"]
    nodes = _behind(edit, entries, frame)
    if max(nodes) >= edit.graph.n_nodes or any(edit.has(node, FED | OPAQUE) for node in nodes):
        return set()
    body = Deadness(edit, dict.fromkeys(switches, 0), sorted(nodes)).nodes
    plumbing = {test, *switches, *entries}
    for node in nodes - body - plumbing:  # these run once, for the test
        if edit.has(node, EFFECT | GATES) and not (_enters(edit, node, frame) or _entry_of(edit, node)):
            return set()

    awaited = {node: _awaited_entries(edit, node, frame) for node in entries}
    if None in awaited.values() or not body.isdisjoint(entries):
        return set()
    for node, enter in entries.items():
        _bypass(edit, node, enter, awaited[node] or [])
    drop_unneeded(edit, nodes - entries.keys())
    return nodes


def _awaited_entries(edit: Edit, exit_node: int, frame: bytes) -> list[int] | None:
    """The Enters whose deadness reaches the Exit, and those with side effects that fetching it sets off."""
    direct = _behind(edit, [exit_node], frame, stop=NEXT_ITERATION)
    awaited = []
    for node in sorted(_behind(edit, [exit_node], frame)):
        if _enters(edit, node, frame) and (node in direct or edit.follows(node, EFFECT)):
            if node not in direct and any(edit.follows(producer, GATES) for producer in producers_of(edit, node)):
                return None  # it may be dead while the Exit is not
            awaited.append(node)
    return awaited


def _bypass(edit: Edit, exit_node: int, enter: int, awaited: list[int]) -> None:
    start = edit.input(enter, 0)
    gates = [gate for node in awaited for gate in edit.controls(node)]
    gates += [
        ordering.gate_for(edit, node, 0)
        for node in awaited
        if ordering.must_wait_for(edit, edit.input(node, 0)[0]) and node != enter
    ]
    edit.remove_controls(exit_node, set(edit.controls(exit_node)))
    edit.rewrite(exit_node, edit.catalog.kind("Identity", T=edit.attrs(exit_node)["T"]), [start])
    for gate in gates:
        if ordering.must_wait_for(edit, gate):
            edit.add_control(exit_node, gate)
