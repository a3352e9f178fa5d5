"""What a model's saver restores, and from which keys of the checkpoint."""

import copy
from typing import NamedTuple

from grappler import protos
from grappler.functions.body import Scope
from grappler.functions.module import Module
from grappler.graph.core import Graph
from grappler.graph.kinds import Kind
from grappler.graph.names import node_name
from grappler.ops.traits import VARIABLES
from grappler.passes.driver import Plan, run_plan
from grappler.passes.table import passes_named
from grappler.program import collections
from grappler.program.resources import origin, resource_name
from grappler.rewrite.context import Context, Settings
from grappler.schema.messages import Message
from grappler_core.flags import EFFECT, NAMED, ROLES

_RESTORE_OPS = ("RestoreV2", "RestoreSlice", "Restore")


class Saved(NamedTuple):
    key: str
    slice_spec: str


class Restoration(NamedTuple):
    """A node of `kind` that takes a resource, then these tensors. None stands for one that is computed."""

    kind: Kind | None  # None: the loader's default saver assigns it
    tensors: list[Saved | None]


def find_restorations(meta_graph: Message, module: Module) -> dict[str, Restoration]:
    """By resource name."""
    graph = module.graph_read
    names = [saver.restore_op_name for saver in collections.savers(meta_graph)[:1]] or ["save/restore_all"]
    if (restore_op := graph.find(node_name(names[0]))) is None:
        return _by_variable_names(meta_graph, graph)

    restoring = copy.copy(module)
    restoring.top, restoring.exported = Scope("", graph.marked({restore_op: NAMED}, cleared=ROLES)), []
    plan = Plan(passes_named("pruning", "function"), n_rounds=1, optimize_functions=False)
    run_plan(plan, Context(restoring, Settings(erase_noinline=True, one_device=True)))
    graph, restorations = restoring.top.graph, {}
    for node in graph.having(EFFECT):
        if len(inputs := graph.inputs(node)) > 1 and graph.op(node) not in _RESTORE_OPS:
            resource = resource_name(graph, origin(graph, inputs[0])[0])
            restorations[resource] = Restoration(graph.kind(node), [_saved(graph, tensor) for tensor in inputs[1:]])
    return restorations


def _saved(graph: Graph, tensor: tuple[int, int]) -> Saved | None:
    node, port = origin(graph, tensor)
    if graph.op(node) not in _RESTORE_OPS:
        return None
    words = []
    for source in graph.inputs(node)[1:]:
        value = graph.kind(origin(graph, source)[0]).value
        if value is None or value.dtype != object or port >= value.size:
            return None
        words.append(value.flat[port].decode(errors="surrogateescape"))
    return Saved(words[0], words[1] if len(words) > 1 else "") if words else None


def _by_variable_names(meta_graph: Message, graph: Graph) -> dict[str, Restoration]:
    """Without a saver, a loader makes one that finds each variable under its node's name."""
    saved = {graph.name(node): Saved(graph.name(node), "") for node in graph.with_ops(VARIABLES)}
    for variable in collections.parsed_entries(meta_graph, "local_variables", protos.VariableDef):
        saved.pop(node_name(variable.variable_name), None)
    for variable in collections.parsed_entries(meta_graph, "variables", protos.VariableDef):
        if (part := variable.save_slice_info_def).full_name:
            extents = ":".join(f"{start},{size}" for start, size in zip(part.var_offset, part.var_shape, strict=False))
            saved[node_name(variable.variable_name)] = Saved(
                part.full_name, f"{' '.join(map(str, part.full_shape))} {extents}"
            )
    nodes = (node for node in graph.with_ops(VARIABLES) if graph.name(node) in saved)
    return {resource_name(graph, node): Restoration(None, [saved[graph.name(node)]]) for node in nodes}
