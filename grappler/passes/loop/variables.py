"""Drops the variables of a While that nothing reads, such as the lists that it fills for a gradient."""

from collections.abc import Iterable

from grappler.functions.body import Body
from grappler.functions.calls import with_functions
from grappler.functions.cloning import clone
from grappler.functions.function import Function
from grappler.graph.core import Edit, Graph
from grappler.ops.traits import WHILES
from grappler.rewrite.context import Context
from grappler.schema import dtypes
from grappler_core import ordering
from grappler_core.flags import ROLES
from grappler_core.prune import close_fanin


class _Narrowed(dict[tuple[object, ...], list[str]]):
    """The names of a new cond and body, by the old ones and the variables that stay."""


def drop_unread_variables(graph: Graph, context: Context) -> Graph:
    # The gradient of a While reads its lists, and finds its variables by position.
    if context.module.differentiable or not (loops := graph.with_ops(WHILES)):
        return graph
    edit = Edit(graph)
    for node in reversed(loops):  # a later loop may be all that reads an earlier one
        if edit.is_rewritable(node) and not edit.has(node, ROLES) and (n_dropped := _narrow(edit, node, context)):
            edit.sweep()
            context.trace.hits["drop_loop_variable"] += n_dropped
            context.trace.changed(edit, node, f"loses the loop variables that nothing reads: {n_dropped}")
    return edit.commit()


def _narrow(edit: Edit, node: int, context: Context) -> int:
    library, kind, inputs = context.module.library, edit.kind(node), edit.inputs(node)
    if not (functions := library.instances(kind)):
        return 0
    cond, body = functions
    read = {port for _, _, port in edit.consumers(node)}
    if dtypes.INTEGERS.issuperset(kind.input_types[:2]):  # converters expect the counter and its limit to come first
        read.update(range(min(2, len(inputs))))
    if not read < set(range(len(inputs))):
        return 0
    kept = {index: kind.input_types[index] for index in _needed_variables(_body_of(cond), _body_of(body), read)}
    if not 0 < len(kept) < len(inputs) or not all(map(_may_be_copied, functions)):
        return 0

    known = context.cache(_Narrowed)
    if (key := (cond, body, *kept)) not in known:
        known[key] = [
            clone(library, function, "narrowed", _narrowed(_body_of(function), kept, results), kept, results).name
            for function, results in ((cond, dict(enumerate(cond.types[1]))), (body, kept))
        ]
    narrower = library.settle(with_functions(kind, edit.catalog, known[key], kept, kept))
    edit.redirect(node, {old: (node, new) for new, old in enumerate(kept) if old != new})
    ordering.replace(edit, node, narrower, [inputs[index] for index in kept])
    return len(inputs) - len(kept)


def _body_of(function: Function) -> Body:
    assert function.body is not None
    return function.body


def _may_be_copied(function: Function) -> bool:
    return not (function.has_seeded_stream or function.has_nameless_resource or function.is_recursive)


def _needed_variables(cond: Body, body: Body, read: set[int]) -> list[int]:
    needed = read | _arguments_behind(cond, [0])
    return sorted(needed | _arguments_behind(body, needed, dict(zip(body.arguments, body.results, strict=True))))


def _arguments_behind(body: Body, results: Iterable[int], feedback: dict[int, int] | None = None) -> set[int]:
    needed = _nodes_behind(body, results, feedback)
    return {index for index, argument in enumerate(body.arguments) if needed[argument]}


def _nodes_behind(body: Body, results: Iterable[int], feedback: dict[int, int] | None = None) -> dtypes.Array:
    """Whether these results, or the body's side effects, need each node. `feedback` has each argument's next value."""
    graph, result_nodes = body.graph, body.results
    roots = set(graph.having(graph.root_mask)).difference(body.arguments, result_nodes)
    return close_fanin(graph, feedback, roots=[*roots, *(result_nodes[index] for index in results)])


def _narrowed(body: Body, arguments: Iterable[int], results: Iterable[int]) -> Graph:
    edit, needed, argument_nodes = Edit(body.graph), _nodes_behind(body, results), body.arguments
    kept = {argument_nodes[index] for index in arguments}
    for node in range(body.graph.n_nodes):
        if not needed[node] and node not in kept:
            edit.drop(node)
    return edit.commit()
