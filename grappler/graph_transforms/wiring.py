"""Transforms that rename, reorder or bypass nodes of the top graph."""

from collections.abc import Iterable, Sequence

from grappler import ir
from grappler.errors import InputError
from grappler.graph.names import NODE_NAME, node_name, suggest
from grappler.graph_transforms.draft import Draft, is_control, set_inputs
from grappler.ops.traits import MERGES
from grappler.rewrite.gates import BRANCHINGS, CONTROL_FLOW
from grappler.schema.ops import registered_ops


def rename_node(draft: Draft, old_node_name: str, new_node_name: str) -> None:
    nodes = draft.nodes()
    if old_node_name not in nodes:
        hint = suggest(old_node_name, nodes) or suggest(old_node_name.lower(), nodes)
        raise InputError(f"unknown node {old_node_name!r}{hint}")
    if new_node_name in nodes:
        raise InputError(f"the name {new_node_name!r} is taken")
    if not NODE_NAME.fullmatch(new_node_name):
        raise InputError(f"{new_node_name!r} is no name that TensorFlow takes for a node")
    draft.rename(old_node_name, new_node_name)


def sort_by_execution_order(draft: Draft) -> None:
    places = {node.name: node.index for node in draft.view()}
    draft.graph_def.node.sort(key=lambda node: places[node.name])


def remove_nodes(draft: Draft, op: Sequence[str], max_inputs: int = 1) -> None:
    bypass(draft, (node for node in draft.view().nodes(op=op) if len(node.inputs) <= max_inputs))


def bypass(draft: Draft, candidates: Iterable[ir.Node]) -> None:
    """Let the readers of each read its first input, where that is safe. Producers must come first."""
    ends, nodes = draft.ends(), draft.nodes()
    fed = set(map(node_name, draft.inputs))
    awaited = {node_name(name) for node in nodes.values() for name in node.input if is_control(name)}
    stand_ins: dict[str, list[str]] = {}  # for each that goes: the tensor, and the control inputs to take over

    def resolved(reference: str) -> list[str]:
        if (name := node_name(reference)) not in stand_ins:
            return [reference]
        tensor, *controls = stand_ins[name]
        return [f"^{node_name(tensor)}" if is_control(reference) else tensor, *controls]

    for node in candidates:
        if node.name in ends or not _can_hand_on(node):
            continue
        first, *others = nodes[node.name].input
        tensor, *controls = resolved(first)
        controls += [name for other in others if is_control(other) for name in resolved(other)]
        # Waiting for a Switch is waiting for neither branch, and waiting for a fed node would make it run.
        if node.name in awaited and (nodes[node_name(tensor)].op in BRANCHINGS or node_name(tensor) in fed):
            continue
        # A control input of a Merge would hold for all its inputs, or for none.
        if controls and any(reader.op in MERGES for reader in node.outputs[0].consumers):
            continue
        stand_ins[node.name] = [tensor, *dict.fromkeys(controls)]

    for definition in nodes.values():
        set_inputs(definition, [name for reference in definition.input for name in resolved(reference)])
    draft.drop(set(stand_ins))


def _can_hand_on(node: ir.Node) -> bool:
    """Whether its first input can stand for all that is read of it."""
    if not node.inputs or not node.outputs or node.op in CONTROL_FLOW:
        return False
    source, (output, *others) = node.inputs[0], node.outputs
    if any(other.consumers for other in others) or len({source.dtype, output.dtype} - {None}) > 1:
        return False
    # A reference variable is read when its reader runs, which without this node may be after a write.
    producer = registered_ops().get(source.node.op)
    return producer is None or not any(argument.is_ref for argument in producer.output_arg)
