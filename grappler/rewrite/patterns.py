"""Compiles a pattern to the steps that the core's matcher runs."""

import math
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from functools import cache
from itertools import islice
from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np

from grappler.errors import InputError
from grappler.ops.groups import BIAS_ADDS, ELEMENTWISE
from grappler.rewrite.conditions import Condition
from grappler.rewrite.declarations import check_call, signature_of
from grappler.rewrite.expressions import (
    RESULT,
    AnyOf,
    Call,
    Expression,
    Literal,
    Output,
    Shared,
    Variable,
    holds_expressions,
)
from grappler.rewrite.values import as_array, as_attribute, as_dtype, natural_dtype
from grappler.schema import dtypes
from grappler.schema.messages import Message
from grappler_core import match
from grappler_core.flags import COMMUTATIVE, GATES

if TYPE_CHECKING:
    from grappler_core.sieve import Outline

MAX_CASES = 1024  # ways to choose among the alternatives of one pattern
MAX_NODES = 256  # in one case

UNIFORM_OPS = {"ZerosLike": 0, "OnesLike": 1}
FILLING_OPS = {"Fill": 1}  # by the slot of the element
_COMPUTE_IT = "a function under @RULES.rule(pattern) gets its value, and can compute with it"
_LITERAL_OPS = frozenset({"Const", *UNIFORM_OPS, *FILLING_OPS})
_EPSILONS = {dtypes.HALF: 2.0**-10, dtypes.BFLOAT16: 2.0**-7, dtypes.FLOAT: 2.0**-23, dtypes.DOUBLE: 2.0**-52}

# The order of the steps: the structure of the whole pattern first, and what needs the shape analysis last.
_STAGES = (
    (match.OP, match.LOAD, match.LOAD_EITHER, match.SAME, match.SAME_NODE, match.READS),
    (match.CONSTANT, match.LITERAL, match.ARRAY, match.ATTRIBUTE, match.SAME_ATTRIBUTE, match.COMPUTED),
    (match.GUARD,),
    (match.DTYPE, match.UNSHARED),
    (match.NO_BROADCAST, match.RANK, match.SAME_SHAPE),
)
_STAGE_OF = {code: stage for stage, codes in enumerate(_STAGES) for code in codes}


class Step(NamedTuple):
    code: int
    register: int
    number: int = 0
    operand: Any = None


@dataclass
class Register:
    """A place in a pattern, which holds one tensor of a match."""

    expression: Expression  # a Call, a Variable or a Literal
    parent: int | None
    slot: int = 0  # among its parent's inputs, as the pattern has them
    port: int = 0
    is_shared: bool = False
    repeats: int | None = None  # the register that holds the same node, and stands for both

    @property
    def call(self) -> Call | None:
        return self.expression if isinstance(self.expression, Call) and self.repeats is None else None


@dataclass(eq=False)
class Case:
    """A pattern with one choice made at each `any_of`."""

    registers: list[Register] = field(default_factory=list)
    steps: list[Step] = field(default_factory=list)
    places: dict[Expression, int] = field(default_factory=dict)  # the register of each variable and subpattern
    nodes: dict[Call, int] = field(default_factory=dict)  # the register of each node, whichever output it holds
    attributes: dict[str, tuple[int, str]] = field(default_factory=dict)  # where each variable is bound to one

    @property
    def root(self) -> Call:
        assert self.registers[0].call is not None
        return self.registers[0].call

    def place_of(self, expression: Expression) -> int:
        if isinstance(expression, Variable) and expression.name in self.attributes:
            raise InputError(f"it uses the attribute {expression.name!r} as a tensor; {_COMPUTE_IT}")
        if not isinstance(expression, Expression) or expression not in self.places:
            name = repr(expression.name) if isinstance(expression, Variable) else "a tensor"
            raise InputError(f"it uses {name}, which its pattern, or one of that pattern's alternatives, lacks")
        return self.places[expression]

    def attribute_of(self, variable: Variable) -> tuple[int, str]:
        """The register and the name of the attribute that the variable is bound to."""
        if variable.name not in self.attributes:
            raise InputError(f"it uses {variable.name!r} as an attribute, and its pattern binds it to none")
        return self.attributes[variable.name]

    def outline(self, index: int = 0) -> "Outline":
        """The ops alone, by which the matcher picks the cases worth trying."""
        place = self.registers[index]
        if place.repeats is not None or (isinstance(place.expression, Variable) and not place.expression.is_constant):
            return None
        if place.call is None:
            return _LITERAL_OPS, None, None, False
        inputs = [self.outline(i) for i, other in enumerate(self.registers) if other.parent == index and other.slot < 2]
        first, second, *_ = *inputs, None, None
        commutes = any(step[:2] == (match.LOAD_EITHER, index) for step in self.steps)
        return frozenset(place.call.op.names), first, second, commutes


def compile_pattern(pattern: Expression, conditions: Sequence[Condition]) -> list[Case]:
    """The steps lack the last, which says what to do with a match. InputError if the pattern is malformed."""
    choices = list(islice(_choices([pattern], {}), MAX_CASES + 1))
    if len(choices) > MAX_CASES:
        raise InputError(f"its alternatives combine in more than {MAX_CASES} ways")
    return [_Compiler(chosen).compile(pattern, conditions) for chosen in choices]


def _choices(pending: list[Expression], chosen: dict[AnyOf, Expression]) -> Iterator[dict[AnyOf, Expression]]:
    seen = set()
    while pending:
        if (expression := pending.pop()) in seen:
            continue
        seen.add(expression)
        if isinstance(expression, AnyOf) and expression not in chosen:
            if not expression.patterns:
                raise InputError("any_of is given no alternative")
            for pattern in expression.patterns:
                yield from _choices([*pending, pattern], chosen | {expression: pattern})
            return
        pending += reversed(_parts(expression))
    yield chosen


def _parts(expression: Expression) -> Sequence[Expression]:
    if isinstance(expression, Call):
        return expression.inputs
    if isinstance(expression, Output):
        return [expression.node]
    return [expression.pattern] if isinstance(expression, Shared) else []


class _Compiler:
    def __init__(self, chosen: dict[AnyOf, Expression]) -> None:
        self._chosen, self._case = chosen, Case(places={RESULT: 0})
        self._variables: dict[str, Variable] = {}

    def compile(self, pattern: Expression, conditions: Sequence[Condition]) -> Case:
        case = self._case
        self._add_register(pattern, None, 0)
        if case.registers[0].call is None:
            raise InputError("a pattern starts with an op, such as op.Relu(x)")
        for index, place in enumerate(case.registers):  # which grows: breadth first, so that a mismatch shows early
            if place.call is not None:
                self._add_node(index, place.call)
        for index, place in enumerate(case.registers):
            if isinstance(place.expression, Literal):
                self._add_literal(index, place.expression)
        if clashes := case.attributes.keys() & self._variables.keys():
            raise InputError(f"{min(clashes)!r} stands for both a tensor and an attribute")
        case.steps += map(self._test, conditions)
        case.steps.sort(key=lambda step: _STAGE_OF[step.code])
        return case

    def _add_register(self, expression: Expression, parent: int | None, slot: int) -> Step | None:
        """Returns the step that tests what it holds."""
        case, index = self._case, len(self._case.registers)
        place, is_first_output = Register(expression, parent, slot), True
        case.registers.append(place)
        while isinstance(wrapper := place.expression, AnyOf | Shared | Output):
            if is_first_output:
                case.places.setdefault(wrapper, index)
            place.is_shared |= isinstance(wrapper, Shared)
            if isinstance(wrapper, Output):
                place.port, is_first_output = wrapper.port, wrapper.port == 0
            place.expression = self._chosen[wrapper] if isinstance(wrapper, AnyOf) else _parts(wrapper)[0]
        if is_first_output:
            case.places.setdefault(place.expression, index)
        if isinstance(place.expression, Call):
            return self._test_node(index, place, place.expression)
        if not is_first_output:
            raise InputError("only a node has outputs to choose from")
        if isinstance(place.expression, Variable):
            return self._test_variable(index, place, place.expression)
        if not isinstance(place.expression, Literal):
            raise InputError("a pattern holds variables, and no tensor of a graph")
        return None

    def _test_node(self, index: int, place: Register, call: Call) -> Step:
        check_call(call.op, len(call.inputs), list(call.attrs))
        outputs = signature_of(call.op).outputs
        n_outputs = math.inf if any(output.is_list for output in outputs) else max(len(outputs), index == 0)
        if not isinstance(place.port, int) or not 0 <= place.port < n_outputs:
            raise InputError(f"{call.op} has no output {place.port!r}")
        if (first := self._case.nodes.setdefault(call, index)) != index:
            place.repeats = first
            self._case.registers[first].is_shared |= place.is_shared
            return Step(match.SAME_NODE, index, first, place.port)
        if len(self._case.nodes) > MAX_NODES:
            raise InputError(f"its pattern has more than {MAX_NODES} nodes")
        return Step(match.OP, index, place.port, frozenset(call.op.names))

    def _test_variable(self, index: int, place: Register, variable: Variable) -> Step | None:
        if variable == RESULT:
            raise InputError("RESULT is for where=, and has no place in a pattern")
        if self._variables.setdefault(variable.name, variable) != variable:
            raise InputError(f"{variable.name!r} stands for both a constant and any tensor")
        if (first := self._case.places[variable]) != index:
            place.repeats = first
            return Step(match.SAME, index, first)
        return Step(match.CONSTANT, index) if variable.is_constant else None

    def _add_node(self, index: int, call: Call) -> None:
        case, signature = self._case, signature_of(call.op)
        if signature.flags & GATES:
            raise InputError(f"{call.op} is control flow, which no rule may move")
        first = len(case.registers)
        if signature.flags & COMMUTATIVE and len(call.inputs) == 2:
            case.steps.append(Step(match.LOAD_EITHER, index, first, dtypes.STRING))
        else:
            case.steps.append(Step(match.LOAD, index, first, len(call.inputs)))
        tests = [self._add_register(expression, index, slot) for slot, expression in enumerate(call.inputs)]
        case.steps += [*filter(None, tests), Step(match.GUARD, index)]
        for name, value in call.attrs.items():
            if not isinstance(value, Variable):
                case.steps.append(Step(match.ATTRIBUTE, index, 0, (name, attribute_of(call, name, value))))
            elif (bound := case.attributes.setdefault(value.name, (index, name))) != (index, name):
                case.steps.append(Step(match.SAME_ATTRIBUTE, index, bound[0], (name, bound[1])))

    def _add_literal(self, index: int, literal: Literal) -> None:
        case, dtype = self._case, natural_dtype(literal.value)
        value = np.asarray(literal.value)
        if value.ndim or dtype == dtypes.STRING or dtype in dtypes.COMPLEXES:
            if literal.is_approximate:
                raise InputError(f"about takes one real number, not {literal.value!r}")
            value = as_array(literal.value, dtype) if dtype == dtypes.STRING else value
            case.steps.append(Step(match.ARRAY, index, 0, (value.shape, value.tolist())))
        else:
            bounds = _bounds(repr(value.item()), value.item(), literal.is_approximate)
            case.steps.append(Step(match.LITERAL, index, 0, bounds))
        parent = case.registers[index].parent or 0
        others = [other for other, place in enumerate(case.registers) if place.parent == parent and other != index]
        if others and not value.ndim and (call := case.registers[parent].call) and _broadcasts(call):
            case.steps.append(Step(match.NO_BROADCAST, index, 0, tuple(others)))

    def _test(self, condition: Condition) -> Step:
        register, *others = map(self._case.place_of, condition.subjects)
        if condition.step not in (match.DTYPE, match.RANK):
            return Step(condition.step, register, *others)
        if not condition.allowed:
            raise InputError('rank and dtype need the values to allow, as in rank(x, 2) or dtype(x, "float32")')
        values = [
            item for v in condition.allowed for item in (v if isinstance(v, list | tuple | set | frozenset) else [v])
        ]
        convert = as_dtype if condition.step == match.DTYPE else lambda value: as_attribute("int", value)
        return Step(condition.step, register, 0, frozenset(map(convert, values)))


def attribute_of(call: Call, name: str, value: Any) -> Any:
    """In the form of `Kind.attrs`."""
    signature = signature_of(call.op)
    try:
        if isinstance(value, Expression) or holds_expressions(value):
            raise InputError(f"it is a plain value or one variable; {_COMPUTE_IT}")
        value = as_attribute(signature.attr_types[name], value)
        if name in signature.bounded_attrs:
            _check_bounds(signature.bounded_attrs[name], value)
    except InputError as error:
        raise InputError(f"the attribute {name} of {call.op}: {error}") from None
    return value


def _check_bounds(attr: Message, value: Any) -> None:
    if attr.type == "string" and value not in (choices := attr.allowed_values.list.s):
        raise InputError(f"it is one of {b', '.join(choices).decode()}, not {value!r}")
    if attr.has_minimum and (value if attr.type == "int" else len(value)) < attr.minimum:
        raise InputError(f"it must be, or hold, at least {attr.minimum}")


def _broadcasts(call: Call) -> bool:
    """To be safe, so does any op that takes just two tensors of one type."""
    name, types = call.op.names[0], [argument.type_attr for argument in signature_of(call.op).inputs]
    return name in ELEMENTWISE or (len(types) == 2 and types[0] == types[1] != "" and name not in BIAS_ADDS)


@cache
def _bounds(_spelling: str, value: float, is_approximate: bool) -> dict[int, tuple[float, float, float]]:
    """By dtype: the lowest and highest element that is this number, and the sign that it must have, if any.

    The spelling keeps 0.0 and -0.0 apart in the cache.
    """
    bounds = dict.fromkeys([*dtypes.INTEGERS, dtypes.BOOL], (value, value, 0.0))
    for dtype, epsilon in _EPSILONS.items():
        slack = abs(value) * epsilon if is_approximate and math.isfinite(value) else 0
        bounds[dtype] = value - slack, value + slack, 0.0 if is_approximate else math.copysign(1, value)
    return bounds
