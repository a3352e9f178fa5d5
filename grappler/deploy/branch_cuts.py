"""Keeps a TF1 cond whole when --cut-at cuts inside one of its branches."""

from collections.abc import Sequence

from grappler.errors import InputError
from grappler.graph.core import Edit, Tensor
from grappler.rewrite import views
from grappler.rewrite.gates import BRANCHINGS, Branch, Gates
from grappler.schema import dtypes


def guard_merges(edit: Edit, graph: views.Graph, cuts: Sequence[Tensor]) -> None:
    """A placeholder is alive whichever branch is taken, so what a Merge reads of it must pass a Switch again."""
    gates, nodes = Gates(graph), [graph[node] for node, _ in cuts]
    lost = {gate for node in nodes for gate in gates.of_node(node) if isinstance(gate, Branch)}
    for node, (_, port) in zip(nodes, cuts, strict=True):
        if node.op in BRANCHINGS:
            lost |= {gate for gate in gates.of_tensor(node.outputs[port]) if isinstance(gate, Branch)}
    follows_cut = graph.fanout(nodes)
    for merge in graph.nodes("Merge") if lost else ():
        for slot, value in enumerate(merge.inputs):
            if not follows_cut[value.node.index]:
                continue
            guarded, dtype = (value.node.index, value.port), edit.attrs(merge.index)["T"]
            closing = gates.of_tensor(value) - gates.of_node(merge)
            for predicate, port in sorted(lost & closing, key=lambda branch: branch.predicate.name):
                condition = predicate.node.index, predicate.port
                if edit.dtype(condition) != dtypes.BOOL:
                    raise InputError(f"cannot cut inside a branch of a Case; cut at {merge.name!r}, where they meet")
                switch = edit.catalog.kind("Switch", T=dtype)
                guarded = edit.create(f"{merge.name}/guard", switch, [guarded, condition]), port
                edit.set_input(merge.index, slot, guarded)
