"""The stacks that v1 loops fill for their gradients, once no gradient is left to empty them."""

from grappler.graph.edit import Edit
from grappler.graph.traits import ENTERS, op_set
from grappler.passes.base.rules import RuleEdit
from grappler_core.flags import IDENTITY, ROLES

STACKS = op_set("Stack StackV2")
_PUSHES = op_set("StackPush StackPushV2")


def drop_unread_pushes(edit: RuleEdit, stack: int) -> None:
    """StackPush(stack, x) => x, if nothing but pushes gets hold of the stack."""
    # Another Stack node of the same name would be the same stack.
    if edit.is_rewritable(stack) and not edit.attrs(stack)["stack_name"]:
        for push in _only_pushes(edit, stack):
            edit.forward(push, edit.input(push, 1))
            edit.context.hits["drop_unread_push"] += 1


def _only_pushes(edit: Edit, stack: int) -> list[int]:
    handles, pushes = [stack], []
    for handle in handles:
        if edit.flags(handle) & ROLES:
            return []
        for consumer, slot, _ in edit.consumers(handle):
            if edit.op(consumer) in _PUSHES and slot == 0 and edit.is_rewritable(consumer):
                pushes.append(consumer)
            elif edit.op(consumer) in ENTERS or edit.flags(consumer) & IDENTITY:
                handles.append(consumer)
            else:
                return []
    return pushes
