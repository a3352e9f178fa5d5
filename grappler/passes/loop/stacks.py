"""The stacks that v1 loops fill for their gradients, once no gradient is left to empty them."""

from grappler.ops.traits import ENTERS, op_set
from grappler.rewrite.rules import Decline, Forward, Outcome, RuleEdit, RuleTable
from grappler_core.flags import FED, FETCHABLE, NAMED

RULES = RuleTable()

_STACKS = op_set("Stack StackV2")
_PUSHES = op_set("StackPush StackPushV2")
_CARRIERS = ENTERS | op_set("Identity RefIdentity Switch RefSwitch")  # hand on their first input


@RULES.rule(*_PUSHES)
def drop_unread_push(edit: RuleEdit, node: int) -> Outcome:
    """StackPush(stack, x) => x, if nothing but pushes gets hold of the stack."""
    (stack, _), value = edit.inputs(node)
    while edit.op(stack) in _CARRIERS and edit.is_rewritable(stack):
        stack, _ = edit.input(stack, 0)
    return Forward(value) if edit.op(stack) in _STACKS and _is_only_pushed(edit, stack) else Decline("it may be popped")


def _is_only_pushed(edit: RuleEdit, stack: int) -> bool:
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
