"""A call that stays gets a function of its own, with its constant inputs inside and no unused outputs."""

from grappler.functions.calls import USES_FUNCTION, with_functions
from grappler.functions.cloning import clone
from grappler.functions.function import Function
from grappler.graph.core import Edit, Graph
from grappler.graph.kinds import Kind
from grappler.passes.function.policy import Policy
from grappler.rewrite.context import Context
from grappler_core import ordering
from grappler_core.flags import FETCHABLE, NAMED

MAX_COPIED_CONSTANT_BYTES = 1024  # a larger one moves only if nothing else reads it


class _Specializations(dict[tuple[object, ...], Function]):
    """By the function, its constant inputs and the results that are read."""


def specialize_calls(graph: Graph, context: Context, policy: Policy) -> Graph:
    # Where users can call the old function, a new one would only add to the library.
    if context.module.differentiable or not context.module.may_grow or policy.is_explosive(context.scope.name):
        return graph
    calls = {node: callee for node in graph.having(USES_FUNCTION) if (callee := _callee(graph, node, context, policy))}
    if not calls:
        return graph
    edit = Edit(graph)
    for node, callee in calls.items():
        if edit.is_rewritable(node):
            _specialize(edit, node, callee, context, policy)
    return edit.commit()


def _callee(graph: Graph, node: int, context: Context, policy: Policy) -> Function | None:
    kind = graph.kind(node)
    if (
        (callee := policy.guards.callee(kind)) is None
        or policy.guards.objection_to_cloning(kind)
        or policy.is_explosive(callee.name)
    ):
        return None
    return None if callee.has_flag("_nospecialize") or callee.name in context.module.library.gradients else callee


def _specialize(edit: Edit, node: int, callee: Function, context: Context, policy: Policy) -> None:
    library, kind, inputs = context.module.library, edit.kind(node), edit.inputs(node)
    constants = {slot: edit.kind(source) for slot, (source, _) in enumerate(inputs) if _is_movable(edit, source)}
    arguments = {slot: dtype for slot, dtype in enumerate(kind.input_types) if slot not in constants}
    results = dict(enumerate(kind.output_types))
    if not edit.has(node, NAMED | FETCHABLE):
        read = {port for _, _, port in edit.consumers(node)}
        if not read <= results.keys():
            return
        results = {port: dtype for port, dtype in results.items() if port in read}
    if not constants and len(results) == len(kind.output_types) and callee in library.named_by_kind(kind):
        return

    key = (callee, *constants.items(), *results)
    known = context.cache(_Specializations)
    if key not in known:
        if not policy.spend(callee.n_nodes):
            return
        known[key] = clone(library, callee, "specialized", _bind(callee, constants, results), arguments, results)
    narrower = library.settle(with_functions(kind, edit.catalog, [known[key].name], arguments, results))
    edit.redirect(node, {old: (node, new) for new, old in enumerate(results) if old != new})
    ordering.replace(edit, node, narrower, [inputs[slot] for slot in arguments])
    context.trace.hits["specialize"] += 1


def _is_movable(edit: Edit, node: int) -> bool:
    if not edit.is_constant(node):
        return False
    return edit.is_private(node) or edit.catalog.encoded_size(edit.kind(node)) <= MAX_COPIED_CONSTANT_BYTES


def _bind(function: Function, constants: dict[int, Kind], results: dict[int, int]) -> Graph:
    body = function.body
    assert body is not None
    edit, arguments = Edit(body.graph), body.arguments
    for slot, constant in constants.items():
        edit.rewrite(arguments[slot], constant)
        edit.set_roles(arguments[slot], 0)
    for port, node in enumerate(body.results):
        if port not in results:
            edit.drop(node)
    return edit.commit()
