"""The stacks that v1 loops fill for their gradients, once no gradient is left to empty them."""

from grappler.graph.core import Edit, Graph
from grappler.ops.traits import ENTERS, op_set
from grappler.rewrite.context import Context
from grappler_core import ordering
from grappler_core.flags import FED, FETCHABLE, NAMED

_STACKS = op_set("Stack StackV2")
_PUSHES = op_set("StackPush StackPushV2")
_CARRIERS = ENTERS | op_set("Identity RefIdentity Switch RefSwitch")  # hand on their first input


def drop_unread_pushes(graph: Graph, context: Context) -> Graph:
    """StackPush(stack, x) => x, if nothing but pushes gets hold of the stack."""
    if not (pushes := graph.with_ops(_PUSHES)):
        return graph
    edit = Edit(graph)
    for node in filter(edit.is_rewritable, pushes):
        (stack, _), value = edit.inputs(node)
        while edit.op(stack) in _CARRIERS and edit.is_rewritable(stack):
            stack, _ = edit.input(stack, 0)
        if edit.op(stack) not in _STACKS or not _is_only_pushed(edit, stack):
            context.trace.stays(edit, node, "its value may be popped")
        elif not ordering.may_change_later(edit, value):
            ordering.forward(edit, node, value)
            edit.sweep()
            context.trace.hits["drop_unread_push"] += 1
            context.trace.changed(edit, node, "is bypassed: nothing pops its stack")
    return edit.commit()


def _is_only_pushed(edit: Edit, stack: int) -> bool:
    holders = [stack]
    for holder in holders:
        if edit.has(holder, FETCHABLE | NAMED | FED):
            return False
        for consumer, slot, _ in edit.consumers(holder):
            if slot == 0 and edit.op(consumer) in _CARRIERS:
                holders.append(consumer)
            elif slot != 0 or edit.op(consumer) not in _PUSHES:
                return False
    return True
