"""Under which conditions each node of a graph with TF1 control flow runs."""

from typing import NamedTuple, TypeAlias

from grappler.ops.traits import ENTERS, EXITS, MERGES, SWITCHES, op_set
from grappler.rewrite.views import Graph, Node, Tensor

BRANCHINGS = SWITCHES | {"_SwitchN"}
CONTROL_FLOW = BRANCHINGS | MERGES | ENTERS | EXITS | op_set("NextIteration RefNextIteration LoopCond ControlTrigger")


class Branch(NamedTuple):
    """The predicate has this value: 1 for true."""

    predicate: Tensor
    port: int


class Loop(NamedTuple):
    frame_name: bytes


class SomeInput(NamedTuple):
    """An input of this Merge is alive, which is not certain."""

    merge: Node


GateSet: TypeAlias = frozenset[Branch | Loop | SomeInput]


class Gates:
    """A node runs, and a tensor has a value, when all of its gates are open."""

    def __init__(self, graph: Graph) -> None:
        self._of_nodes: dict[Node, GateSet] = {}
        for node in graph:
            self._of_nodes[node] = self._work_out(node)

    def of_node(self, node: Node) -> GateSet:
        return self._of_nodes[node]

    def of_tensor(self, tensor: Tensor) -> GateSet:
        node = tensor.node
        if node.op not in BRANCHINGS:
            return self._of_nodes[node]
        predicate = node.inputs[1]
        while predicate.node.op == "Identity":
            predicate = predicate.node.inputs[0]
        return self._of_nodes[node] | {Branch(predicate, tensor.port)}

    def of_inputs(self, node: Node) -> GateSet:
        """Those that it would have without its control inputs. A loop's back edge does not count."""
        each = [self.of_tensor(tensor) for tensor in node.inputs if tensor.node.index < node.index]
        if node.op not in MERGES or not each:
            return frozenset().union(*each)
        common = frozenset.intersection(*each)
        extras = {gates - common for gates in each}
        branches = [gate for gates in extras for gate in gates if isinstance(gate, Branch)]
        is_complete = frozenset() in extras or any(
            all(frozenset({gate._replace(port=port)}) in extras for port in (0, 1)) for gate in branches
        )
        return common if is_complete else common | {SomeInput(node)}

    def _work_out(self, node: Node) -> GateSet:
        if node.op in EXITS:
            enter = node
            while enter.op not in ENTERS and enter.inputs:  # through the loop variable's Switch and Merge
                enter = min((tensor.node for tensor in enter.inputs[: 1 + (enter.op in MERGES)]), key=_index)
            return self._of_nodes[enter] - {Loop(enter.attrs.get("frame_name", b""))}
        gates = self.of_inputs(node).union(*(self._of_nodes.get(first, ()) for first in node.control_inputs))
        return gates | {Loop(node.attrs["frame_name"])} if node.op in ENTERS else gates


def straddling_loops(graph: Graph) -> list[str]:
    """The nodes whose inputs are not all in the same loops, which TensorFlow refuses to run."""
    gates = Gates(graph)
    loops = {node: frozenset(gate for gate in gates.of_node(node) if isinstance(gate, Loop)) for node in graph}
    return [
        node.name
        for node in graph
        if len({loops[first] for first in (*(tensor.node for tensor in node.inputs), *node.control_inputs)}) > 1
    ]


def _index(node: Node) -> int:
    return node.index
