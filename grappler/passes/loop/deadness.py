"""Which nodes never run, once some Switches are known to go one way."""

from collections.abc import Iterable

from grappler.graph.core import Edit, Graph, Tensor
from grappler.ops.traits import SENDS
from grappler_core.flags import FED, FETCHABLE, MERGE, NAMED, NEXT_ITERATION


class Deadness:
    """A node is dead if any input is, control inputs included. A Merge is dead if all its data inputs are."""

    def __init__(self, graph: Graph | Edit, taken: dict[int, int], nodes: Iterable[int]) -> None:
        """`taken` maps Switches to the port that is live. Only `nodes`, in topological order, are looked at."""
        self.taken = taken
        self.nodes: set[int] = set()
        for node in nodes:
            if graph.has(node, MERGE):  # a loop starts dead or not at all, so the back edge has no say
                entries = [tensor for tensor in graph.inputs(node) if not is_back_edge(graph, tensor)]
                is_dead = bool(entries) and all(map(self.holds_for, entries))
            else:
                is_dead = any(map(self.holds_for, graph.inputs(node))) or not self.nodes.isdisjoint(
                    graph.controls(node)
                )
            if is_dead and not graph.is_fed(node) and graph.op(node) != "ControlTrigger":
                self.nodes.add(node)

    def holds_for(self, tensor: Tensor) -> bool:
        node, port = tensor
        return node in self.nodes or self.taken.get(node, port) != port


def is_back_edge(graph: Graph | Edit, tensor: Tensor) -> bool:
    return bool(graph.has(tensor[0], NEXT_ITERATION))


def producers_of(graph: Graph | Edit, node: int) -> list[int]:
    return [producer for producer, _ in graph.inputs(node)] + graph.controls(node)


def drop_unneeded(edit: Edit, nodes: set[int]) -> None:
    """Drop those of the nodes that no other needs, even on a cycle. None of them may have an effect that shows."""

    def is_wanted(node: int) -> bool:
        consumers = [*(consumer for consumer, _, _ in edit.consumers(node)), *edit.control_consumers(node)]
        # A _Send tells its _Recv of deadness too.
        return bool(edit.has(node, FETCHABLE | NAMED | FED)) or edit.op(node) in SENDS or not nodes >= {*consumers}

    wanted = list(filter(is_wanted, nodes))
    unneeded = nodes.difference(wanted)
    for node in wanted:
        found = unneeded.intersection(producers_of(edit, node))
        unneeded -= found
        wanted += found
    for node in unneeded:
        edit.drop(node)
    edit.sweep()
