"""Removes the branch that a Switch never takes, and then the Switch."""

from collections import Counter

from grappler.graph.core import Edit, Graph, Tensor
from grappler.ops.traits import SWITCHES
from grappler.passes.loop.deadness import Deadness, drop_unneeded
from grappler.passes.loop.merges import MergeCutter, pass_on
from grappler.rewrite.availability import has_op
from grappler.rewrite.context import Context
from grappler_core import ordering
from grappler_core.flags import MERGE, ROLES


def remove_dead_branches(graph: Graph, context: Context) -> Graph:
    edit = context.edit(graph)
    if not (taken := _known_ports(edit)):
        return graph
    dead = Deadness(graph, taken, range(min(taken), graph.n_nodes))
    merges = graph.having(MERGE)
    if not all(dead.holds_for(tensor) for node in dead.nodes.intersection(merges) for tensor in graph.inputs(node)):
        return graph  # a loop that runs although one of its variables starts dead

    cutter = MergeCutter(edit, dead, has_op(context.module, "IdentityN"))
    cut = [node for node in merges if node not in dead.nodes and cutter.cut(node)]
    drop_unneeded(edit, dead.nodes)
    removed = [node for node, port in taken.items() if node not in dead.nodes and _remove_switch(edit, node, port)]
    n_dropped = sum(map(edit.is_dropped, dead.nodes))
    if not (cut or removed or n_dropped):
        return graph
    context.trace.hits.update(+Counter(cut_merge=len(cut), remove_switch=len(removed), drop_dead_node=n_dropped))
    edit.sweep()
    for node in context.trace.subjects(graph):
        if node in dead.nodes and edit.is_dropped(node):
            context.trace.changed(edit, node, "is dropped: its branch is never taken")
        elif node in dead.nodes:
            context.trace.stays(edit, node, "its branch is never taken, but it is kept or a kept node reads it")
        elif node in cut or node in removed:
            context.trace.changed(edit, node, "is bypassed: the same branch is always taken")
    return edit.commit()


def _known_ports(edit: Edit) -> dict[int, int]:
    """The port that each Switch takes, where that is known. Those of loops are left to `frames`."""
    taken: dict[int, int] = {}
    values: dict[Tensor, int | None] = {}
    for node in edit.graph.with_ops(SWITCHES):
        if edit.is_rewritable(node):
            if (predicate := edit.input(node, 1)) not in values:
                values[predicate] = _value_of(edit, predicate)
            if (port := values[predicate]) is not None:
                taken[node] = port
    return taken


def _value_of(edit: Edit, predicate: Tensor) -> int | None:
    source, port = _origin(edit, predicate)
    if edit.op(source) == "LoopCond":
        return None
    if edit.op(source) == "Switch" and edit.is_rewritable(source):  # in its own branch, a predicate is known
        data, outer = (_origin(edit, tensor) for tensor in edit.inputs(source))
        if data == outer and not ordering.may_change_later(edit, data):
            return port
    while edit.producer((source, port), {"Enter"}) is not None and edit.attrs(source)["is_constant"]:
        source, port = predicate = _origin(edit, edit.input(source, 0))  # it is the same in every iteration
    fact = edit.fact(predicate)
    return int(fact.elements == (True,)) if fact.shape == () and fact.elements in ((False,), (True,)) else None


def _origin(edit: Edit, tensor: Tensor) -> Tensor:
    while (identity := edit.producer(tensor, {"Identity"})) is not None:
        tensor = edit.input(identity, 0)
    return tensor


def _remove_switch(edit: Edit, node: int, taken: int) -> bool:
    """It stays while it can be fetched, or a dead node that must stay reads it."""
    if edit.is_dropped(node) or edit.has(node, ROLES) or any(port != taken for _, _, port in edit.consumers(node)):
        return False
    edit.redirect(node, {taken: (node, 0)})
    pass_on(edit, node, edit.input(node, 0))
    return True
