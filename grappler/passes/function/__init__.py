"""Inlines calls to any depth, and specializes those that must stay."""

from grappler.functions.calls import USES_FUNCTION, is_call
from grappler.graph.core import Edit, Graph
from grappler.passes.base.context import Context
from grappler.passes.function.policy import Policy
from grappler.passes.function.specialization import specialize_calls
from grappler_core.stamp import inline_calls


def run(graph: Graph, context: Context) -> Graph:
    if not graph.has_any(USES_FUNCTION):
        return graph
    policy = Policy.of(context)
    calls = policy.choose(graph, context.scope)
    if (watched := context.watched(graph)) is not None and is_call(graph.kind(watched)) and watched not in calls:
        context.note(f"stays a call: {policy.why_stays(graph, watched, context.scope)}")
    if calls:
        edit = Edit(graph)
        context.hits["inline"] += inline_calls(edit, calls, lambda kind: policy.stamp_for(kind, context.scope))
        if watched in calls:
            context.note_edited("is inlined", edit, watched)
        graph = edit.commit()
    return specialize_calls(graph, context, policy)


def list_remaining_calls(context: Context) -> list[dict[str, str]]:
    """Each call in the module, with the reason why it is one."""
    policy = Policy.of(context)
    return [
        {
            "node": scope.graph.name(node),
            "in_function": scope.name,
            "function": next((function.name for function in context.module.library.named_by_kind(kind)), ""),
            "reason": policy.why_stays(scope.graph, node, scope),
        }
        for scope in context.module.scopes()
        for node in scope.graph.having(USES_FUNCTION)
        if is_call(kind := scope.graph.kind(node))
    ]
