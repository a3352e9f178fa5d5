"""Inlines calls to any depth, and specializes those that must stay."""

from grappler.functions.calls import USES_FUNCTION, is_call
from grappler.graph.core import Edit, Graph
from grappler.passes.function.fallbacks import share_fallback_loops
from grappler.passes.function.policy import Policy
from grappler.passes.function.specialization import specialize_calls
from grappler.rewrite.context import Context
from grappler_core.stamp import inline_calls


def run(graph: Graph, context: Context) -> Graph:
    if not graph.has_any(USES_FUNCTION):
        return graph
    policy = context.round_cache(Policy)
    calls = policy.choose(graph, context.scope)
    for node in context.trace.subjects(graph):
        if is_call(graph.kind(node)) and node not in calls:
            context.trace.stays(graph, node, policy.why_stays(graph, node, context.scope), despite="inlining")
    if calls:
        edit = Edit(graph)
        context.trace.hits["inline"] += inline_calls(edit, calls, lambda kind: policy.stamp_for(kind, context.scope))
        for node in set(context.trace.subjects(graph)).intersection(calls):
            context.trace.changed(edit, node, "is inlined")
        graph = edit.commit()
    return specialize_calls(share_fallback_loops(graph, context), context, policy)


def list_remaining_calls(context: Context) -> list[dict[str, str]]:
    """Each call in the module, with the reason why it is one."""
    policy = context.round_cache(Policy)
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
