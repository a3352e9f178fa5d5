"""If, Case and While nodes whose course is known."""

from typing import TypeAlias

from grappler.functions.calls import functions_run
from grappler.functions.function import Function
from grappler.functions.library import Library
from grappler.graph.core import Edit, Graph, Tensor
from grappler.graph.kinds import Kind
from grappler.ops.traits import CASES, IFS, WHILES
from grappler.passes.loop.first_test import fails_at_once
from grappler.rewrite.context import Context
from grappler.schema import dtypes
from grappler_core import ordering
from grappler_core.flags import EFFECT
from grappler_core.prune import close_fanin

_LOSES_GRADIENT = "an input would have no gradient, instead of one of zero"

_Outcome: TypeAlias = tuple[Kind, list[Tensor]] | str | None  # what the node becomes, or why it stays


def settle_known_courses(graph: Graph, context: Context) -> Graph:
    if not (nodes := graph.with_ops(IFS | CASES | WHILES)):
        return graph
    edit, trace = context.edit(graph), context.trace
    for node in filter(edit.is_rewritable, nodes):
        rewrite = skip_idle_while if edit.op(node) in WHILES else call_taken_branch
        if isinstance(outcome := rewrite(edit, context.module.library, node), str):
            trace.stays(edit, node, outcome, despite=rewrite.__name__)
        elif outcome is not None:
            ordering.replace(edit, node, *outcome)
            edit.sweep()
            trace.hits[rewrite.__name__] += 1
            trace.changed(edit, node, f"is rewritten by {rewrite.__name__}")
    return edit.commit()


def call_taken_branch(edit: Edit, library: Library, node: int) -> _Outcome:
    """If(true, x) => then_branch(x). The function pass inlines the call."""
    kind = edit.kind(node)
    selector, *arguments = edit.inputs(node)
    fact = edit.fact(selector)
    if fact.shape != () or fact.elements is None or not isinstance(choice := fact.elements[0], int):
        return "its branch is chosen at run time"
    if not (branches := library.instances(kind)):
        return "a branch is missing, has unknown ops, or does not fit"
    if kind.op in IFS:
        choice = 0 if choice else 1
    elif not 0 <= choice < len(branches):
        choice = -1
    if library.differentiable and _ignores_a_differentiable_input(branches[choice]):
        return _LOSES_GRADIENT
    call = edit.catalog.kind(
        "StatefulPartitionedCall" if branches[choice].state or kind.op in ("If", "Case") else "PartitionedCall",
        Tin=kind.input_types[1:],
        Tout=kind.output_types,
        f=functions_run(kind, edit.catalog)[choice],
    )
    return library.settle(call), arguments


def _ignores_a_differentiable_input(branch: Function) -> bool:
    body, (argument_types, result_types) = branch.body, branch.types
    assert body is not None
    if dtypes.WITHOUT_GRADIENT.issuperset(result_types):
        return False
    is_needed = close_fanin(body.graph, roots=body.results)
    pairs = zip(body.arguments, argument_types, strict=True)
    return not all(is_needed[argument] or dtype in dtypes.WITHOUT_GRADIENT for argument, dtype in pairs)


def skip_idle_while(edit: Edit, library: Library, node: int) -> _Outcome:
    """While(x) => x, if the condition fails at once."""
    kind, inputs = edit.kind(node), edit.inputs(node)
    if not any(edit.is_constant(producer) for producer, _ in inputs) or not (functions := library.instances(kind)):
        return None
    cond = functions[0].body
    assert cond is not None
    starts = dict(zip(cond.arguments, inputs, strict=True))
    (test,) = cond.graph.inputs(cond.results[0])
    if not fails_at_once(cond.graph, test, lambda source: edit.constant(starts[source]) if source in starts else None):
        return None
    if functions[0].state & EFFECT:
        return "its condition has a side effect"
    if library.differentiable and not dtypes.WITHOUT_GRADIENT.issuperset(kind.input_types):
        return _LOSES_GRADIENT
    return edit.catalog.kind("IdentityN", T=kind.input_types), inputs
