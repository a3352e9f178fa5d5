"""Why a rule did not rewrite a node, in words, for `explain`."""

from typing import Any

from grappler.graph.core import Edit, Tensor
from grappler.rewrite.expressions import Literal
from grappler.rewrite.patterns import Case, Step
from grappler.rewrite.replacements import TOO_LARGE
from grappler.rewrite.rule_set import Decline
from grappler.rewrite.templates import LOSES_GRADIENT
from grappler.rewrite.values import plain_shape
from grappler.schema import dtypes
from grappler.wording import format_shape
from grappler_core import match, splice

REFUSALS = {
    splice.NOT_REWRITABLE: "a node of the match is fed, malformed, or has to stay as it is",
    splice.INNER_IS_NAMED: "an inner node of the match is fetched or kept",
    splice.INNER_IS_ELSEWHERE: "an inner node of the match is on a different device",
    splice.INNER_IS_SHARED: "an inner node of the match is needed elsewhere too",
    splice.OUTPUT_IS_UNREAD: "no node reads the output that the pattern stands for",
    splice.MOVES_A_READ: "it reads a variable that may be assigned before its consumers run",
    splice.GROWS_THE_FILE: TOO_LARGE,
    splice.LOSES_A_GRADIENT: LOSES_GRADIENT,
}


def describe_miss(edit: Edit, case: Case, index: int, tensors: list[Tensor], outcome: Any) -> str:
    """`index` is that of the step that failed, with these tensors in the registers."""
    if isinstance(outcome, Decline):
        return str(outcome.reason)
    if index == len(case.steps) and outcome is None:
        return "its function gave no replacement"
    if outcome is None:
        return _describe_step(edit, case, case.steps[index], tensors)
    where = f" ({edit.name(tensors[case.steps[index].register][0])})" if index < len(case.steps) else ""
    return REFUSALS[outcome] + where


def _describe_step(edit: Edit, case: Case, step: Step, tensors: list[Tensor]) -> str:
    node, port = tensor = tensors[step.register]
    name, op = edit.name(node), edit.op(node)
    match step.code:
        case match.OP if op in step.operand:
            return f"wanted output {step.number} of {name}, found output {port}"
        case match.OP:
            return f"wanted {_a(' or '.join(sorted(step.operand)))} at {name}, found {_a(op)}"
        case match.LOAD | match.LOAD_EITHER:
            return f"{name} has another number of inputs than the pattern"
        case match.SAME | match.SAME_NODE:
            return f"wanted {edit.name(tensors[step.number][0])} again, found {name}"
        case match.READS:
            return f"no input of {name} comes from {_a(' or '.join(sorted(step.operand)))}"
        case match.CONSTANT:
            return f"wanted a constant at {name}, found {'one that is fed' if edit.is_fed(node) else _a(op)}"
        case match.LITERAL | match.ARRAY:
            literal, value = case.registers[step.register].expression, edit.constant(tensor)
            assert isinstance(literal, Literal)
            found = _a(op) if value is None else value.item() if value.size == 1 else "other values"
            is_number = step.code == match.LITERAL and not literal.is_approximate
            is_close = is_number and isinstance(found, float) and 0 < abs(found - literal.value) < abs(found) / 100
            hint = " (see about)" if is_close else ""
            return f"wanted {'about ' * literal.is_approximate}{literal.value} at {name}, found {found}{hint}"
        case match.ATTRIBUTE:
            attribute, wanted = step.operand
            return f"wanted {attribute}={wanted!r} at {name}, found {edit.attrs(node).get(attribute)!r}"
        case match.SAME_ATTRIBUTE:
            return (
                f"the {step.operand[0]} of {name} is not the {step.operand[1]} of {edit.name(tensors[step.number][0])}"
            )
        case match.DTYPE:
            return f"the rule is not for {dtypes.name_of(edit.dtype(tensor))}, which {name} is"
        case match.COMPUTED:
            return f"{name} is a constant already"
        case match.UNSHARED:
            return f"{name} is shared, and would be stored twice"
        case match.NO_BROADCAST:
            return f"the constant {name} may broadcast the other operand"
        case match.RANK:
            return (
                f"wanted the rank {' or '.join(map(str, sorted(step.operand)))} at {name}, found {_shape(edit, tensor)}"
            )
    other = tensors[step.number]
    return f"{name} has {_shape(edit, tensor)}, and {edit.name(other[0])} {_shape(edit, other)}"


def _a(op: str) -> str:
    return f"an {op}" if op[:1] in "AEIO" else f"a {op}"


def _shape(edit: Edit, tensor: Tensor) -> str:
    shape = plain_shape(edit.shape(tensor))
    if shape is None:
        return "an unknown shape"
    return f"the {'partly unknown ' * (None in shape)}shape {format_shape(shape)}"
