"""The loops of TensorFlow 1 that write variables: each such variable becomes one of the loop's own."""

from collections import defaultdict
from collections.abc import Mapping
from dataclasses import dataclass, field

from grappler.deploy.state.versions import Branch, Version
from grappler.deploy.state.writes import WRITES
from grappler.functions.traversal import post_order
from grappler.graph.core import Edit, Graph, Tensor
from grappler.ops.traits import ENTERS, EXITS
from grappler_core.flags import IDENTITY, MERGE, NEXT_ITERATION, SWITCH


@dataclass(eq=False)
class Loop:
    """Its nodes, then the versions that each written variable has at three places, as they become known."""

    name: str
    written: set[str] = field(default_factory=set)
    enters: list[int] = field(default_factory=list)
    back_edges: list[int] = field(default_factory=list)
    at_start: dict[str, Version] = field(default_factory=dict)  # of each iteration
    in_body: dict[str, Version] = field(default_factory=dict)
    at_exit: dict[str, Version] = field(default_factory=dict)

    def open(self, edit: Edit, enter: int, variable: str, value: Tensor, before: Version, branch: Branch) -> None:
        """`enter` is that of another of the loop's variables."""
        dtype = edit.dtype(value)
        entered = edit.add("/state", edit.catalog.modified(edit.kind(enter), "Enter", T=dtype), [value], enter), 0
        merge = edit.add_op("/state_merge", "Merge", [entered, entered], enter, T=dtype, N=2)
        self.at_start[variable] = Version(merge, before.writes | {self.name}, branch, before)

    def enter_body(self, edit: Edit, switch: int, variable: str, before: Version) -> None:
        inputs = [before.tensor, edit.input(switch, 1)]
        node, _ = edit.add_op("/state", "Switch", inputs, switch, T=edit.dtype(before.tensor))
        self.in_body[variable] = Version((node, 1), before.writes | {edit.name(node)}, before.branch, before)

    def close(self, edit: Edit, variable: str, last: Version) -> None:
        start, switch, dtype = self.at_start[variable], self.in_body[variable].tensor[0], edit.dtype(last.tensor)
        edit.set_input(start.tensor[0], 1, edit.add_op("/next", "NextIteration", [last.tensor], switch, T=dtype))
        value = edit.add_op("/exit", "Exit", [(switch, 0)], switch, T=dtype)
        self.at_exit[variable] = Version(value, last.writes | {edit.name(value[0])}, start.branch, start.previous)


def find_loops(graph: Graph, nodes: list[int], sources: Mapping[int, str]) -> dict[int, Loop]:
    """Those that write a variable, by each of their Enters, Merges, Switches and Exits among these nodes."""
    written = defaultdict(set)
    for node in nodes if graph.has_any(NEXT_ITERATION) else ():
        if graph.op(node) in WRITES:
            way = [node]
            while graph.inputs(way[-1]) and (len(way) == 1 or _hands_on(graph, way[-1])):
                way.append(graph.inputs(way[-1])[0][0])
            for enter in way if way[-1] in sources else ():
                if graph.op(enter) in ENTERS:
                    written[_frame(graph, enter)].add(sources[way[-1]])
    by_name, loops = {name: Loop(name, variables) for name, variables in written.items()}, dict[int, Loop]()
    for node in nodes if written else ():
        producers = [producer for producer, _ in graph.inputs(node)]
        if graph.op(node) in ENTERS:
            if loop := by_name.get(_frame(graph, node)):
                loops[node] = loop
                loop.enters.append(node)
        elif producers and (loop := loops.get(min(producers) if graph.has(node, MERGE) else producers[0])):
            back_edges = [producer for producer in producers if graph.has(producer, NEXT_ITERATION)]
            loop.back_edges += back_edges
            if back_edges or graph.op(node) in EXITS or is_loop_switch(graph, node):
                loops[node] = loop
    return loops


def is_loop_switch(graph: Graph, node: int) -> bool:
    return graph.has(node, SWITCH) and graph.op(graph.inputs(node)[-1][0]) == "LoopCond"


def in_order(graph: Graph, nodes: list[int], loops: Mapping[int, Loop]) -> list[int]:
    """Producers first; and a loop starts after all of its Enters, and ends after its whole body."""

    def earlier(node: int) -> list[int]:
        producers = [*(producer for producer, _ in graph.inputs(node)), *graph.controls(node)]
        if graph.has(node, MERGE):
            producers = [producer for producer in producers if not graph.has(producer, NEXT_ITERATION)]
            return producers + (loops[node].enters if node in loops else [])
        return producers + (loops[node].back_edges if node in loops and graph.op(node) in EXITS else [])

    return list(post_order(nodes, earlier)) if loops else nodes


def _hands_on(graph: Graph, node: int) -> bool:
    return graph.has(node, IDENTITY | SWITCH) or graph.op(node) in ENTERS


def _frame(graph: Graph, enter: int) -> str:
    return f"the loop {graph.attrs(enter).get('frame_name', b'').decode(errors='replace')}"
