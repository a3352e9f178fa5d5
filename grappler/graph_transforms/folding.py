"""Transforms that are passes of `optimize`."""

from collections.abc import Sequence

from grappler import ir
from grappler.api.optimization import optimize
from grappler.graph_transforms.draft import Draft
from grappler.graph_transforms.fields import remove_attribute
from grappler.graph_transforms.wiring import bypass
from grappler.ops.groups import FUSED_BATCH_NORMS

MAX_FOLDING_ROUNDS = 8  # a folded shape makes the next one known


def fold_constants(draft: Draft, clear_output_shapes: bool = True, exclude_op: Sequence[str] = ()) -> None:
    draft.ends()
    if clear_output_shapes:
        remove_attribute(draft, "_output_shapes")
    roots = (draft.outputs or draft.unread()) + draft.inputs
    draft.keep_needed(roots)
    for _ in range(MAX_FOLDING_ROUNDS):
        n_computed = _count_computed(draft)
        if "Identity" not in exclude_op:
            bypass(draft, filter(_hands_on_constant, draft.view().nodes(op="Identity")))
        excluded = [node.name for node in draft.graph_def.node if node.op in exclude_op]
        _run_pass(draft, "constfold", roots, fed=excluded)  # what is fed is not folded
        if _count_computed(draft) == n_computed:
            break


def _count_computed(draft: Draft) -> int:
    return sum(node.op != "Const" for node in draft.all_nodes())


def _hands_on_constant(node: ir.Node) -> bool:
    """As does the `read` of each frozen variable. Folding it would copy the weights."""
    while node.op == "Identity" and node.inputs:
        node = node.inputs[0].node
    return node.op == "Const"


def fold_batch_norms(draft: Draft) -> None:
    _run_on_all(draft, "fold_batch_norms", aggressive=True)  # which folds any scale per channel


def fold_old_batch_norms(draft: Draft) -> None:
    """It needs no fold_constants before it, so it looks through the `read` of each weight."""
    graph = draft.view()
    needed = graph.fanin(graph.nodes(op=[*FUSED_BATCH_NORMS, "BatchNormWithGlobalNormalization"]))
    bypass(draft, (node for node in graph.nodes(op="Identity") if needed[node.index] and _hands_on_constant(node)))
    _run_on_all(draft, "fold_batch_norms")


def merge_duplicate_nodes(draft: Draft) -> None:
    _run_on_all(draft, "common_subgraph_elimination")


def _run_on_all(draft: Draft, name: str, aggressive: bool = False) -> None:
    """Nodes that the outputs do not need are for strip_unused_nodes to drop."""
    _run_pass(draft, name, [*sorted(draft.ends()), *draft.unread()], [], aggressive)


def _run_pass(draft: Draft, name: str, roots: list[str], fed: list[str], aggressive: bool = False) -> None:
    result = optimize(draft.graph_def, fetch=roots, feed=draft.inputs + fed, passes=[name], aggressive=aggressive)
    draft.graph_def = result.to_graph_def()
    draft.keep_needed(roots)
