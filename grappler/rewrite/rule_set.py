"""Rules, and the sets in which they are declared and run."""

import inspect
import re
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from functools import partial
from typing import Any, TypeAlias, TypeVar

import numpy as np

from grappler.errors import InputError, RuleError
from grappler.graph.names import suggest
from grappler.rewrite.conditions import conditions_in
from grappler.rewrite.declarations import check_call, signature_of
from grappler.rewrite.expressions import (
    RESULT,
    AnyOf,
    Call,
    Expression,
    Literal,
    Op,
    Output,
    Shared,
    Variable,
    as_expression,
)
from grappler.rewrite.patterns import Case, Register, Step, attribute_of, compile_pattern
from grappler.rewrite.values import PlainShape, natural_dtype
from grappler.rewrite.views import Node, Tensor
from grappler.schema.dtypes import Array
from grappler_core import match

_Function = TypeVar("_Function", bound=Callable[..., Any])
_Visitor = TypeVar("_Visitor", bound=Callable[[Node], Any])


@dataclass(frozen=True)
class Decline:
    """What a rule's function answers to leave a match alone. `explain` prints the reason."""

    reason: str


Answer: TypeAlias = Expression | Sequence[Expression] | Array | Decline | None  # of a rule's function


@dataclass(frozen=True)
class Parameter:
    """One of a rule's function: a variable's name, perhaps followed by `_shape` or `_dtype`."""

    name: str
    variable: Variable
    aspect: str  # "shape", "dtype", or empty for the variable itself


@dataclass(eq=False)
class Rule:
    name: str
    cases: list[Case]
    answer: Expression | Callable[..., Any]
    is_exact: bool
    priority: int
    parameters: tuple[Parameter, ...] = ()
    is_visitor: bool = False


class RuleSet:
    """Rewrites that run together as one pass, under this name. docs/extending.md is the manual.

    A rule with `exact=False` may change rounding, NaNs or signed zeros, and runs only with --aggressive. Where several
    match, the one with the highest `priority` is tried first. `where` takes a condition, or a list of them.
    """

    def __init__(self, name: str) -> None:
        if not isinstance(name, str) or not re.fullmatch(r"[\w.-]+", name):
            raise RuleError(f"a rule set's name is one word, such as 'my_rules', not {name!r}")
        self.name = name
        self._rules: list[Rule] = []

    def add(
        self,
        name: str,
        pattern: Expression,
        replacement: Any,
        *,
        where: Any = (),
        exact: bool = True,
        priority: int = 0,
    ) -> None:
        """Replace whatever matches the pattern. A bare number stands for a constant of the match's shape."""
        if isinstance(replacement, int | float | complex):
            self.rule(pattern, where=where, exact=exact, priority=priority, name=name)(partial(_filled, replacement))
            return
        with blaming_rule(self, name):
            if inspect.isfunction(replacement):
                raise InputError("a function that computes the replacement goes under @RULES.rule(pattern)")
            cases, replacement = _compile(pattern, where, exact), as_expression(replacement)
            for case in cases:
                _check_replacement(replacement, case)
            self._append(Rule(name, cases, replacement, exact, priority))

    def rule(
        self, pattern: Expression, *, where: Any = (), exact: bool = True, priority: int = 0, name: str | None = None
    ) -> Callable[[_Function], _Function]:
        """Decorates a function that computes the replacement, a Decline or None.

        By its parameters' names it takes a constant's value (`p`), a bound attribute, or a tensor's `x_shape` or
        `x_dtype`. It must depend on nothing else, since it is called once for all matches that agree in those.
        """
        self._refuse_bare_decorator(pattern, "rule(pattern)")

        def register(function: _Function) -> _Function:
            with blaming_rule(self, rule_name := name or _name_of(function)):
                cases = _compile(pattern, where, exact)
                self._append(Rule(rule_name, cases, function, exact, priority, _parameters(function, cases)))
            return function

        return register

    def visit(
        self, *ops: Op, reading: Iterable[Op] = (), exact: bool = True, priority: int = 0, name: str | None = None
    ) -> Callable[[_Visitor], _Visitor]:
        """Decorates a function that is given each Node of these ops, for a rewrite that has no fixed shape.

        It answers as a rule's function does, or with a list that has an expression for each output. With `reading`,
        it is given only the nodes that have an input from one of those ops.
        """
        self._refuse_bare_decorator(ops and ops[0], "visit(op.ConcatV2)")
        producers = [reading] if isinstance(reading, Op) else list(reading)

        def register(function: _Visitor) -> _Visitor:
            with blaming_rule(self, rule_name := name or _name_of(function)):
                if not ops or not all(isinstance(op, Op) and signature_of(op) for op in (*ops, *producers)):
                    raise InputError("visit takes ops, such as op.ConcatV2")
                names = frozenset(name for op in producers for name in op.names)
                steps = [Step(match.READS, 0, 0, names)] * bool(names) + [Step(match.GUARD, 0)]
                cases = [Case([Register(op(), None)], steps) for op in ops]
                self._append(Rule(rule_name, cases, function, exact, priority, is_visitor=True))
            return function

        return register

    def _refuse_bare_decorator(self, argument: object, usage: str) -> None:
        """It would take the function for its argument, and declare nothing."""
        if inspect.isfunction(argument):
            with blaming_rule(self, argument.__name__):
                raise InputError(f"its decorator needs to be told what to match, as in @RULES.{usage}")

    def _append(self, rule: Rule) -> None:
        if not isinstance(rule.name, str) or not rule.name:
            raise InputError("a rule's name is a string, and comes first")
        if not isinstance(rule.priority, int | float):
            raise InputError(f"its priority is a number, not {rule.priority!r}")
        self._rules.append(rule)

    def __repr__(self) -> str:
        return f"<RuleSet {self.name!r} of {len({rule.name for rule in self._rules})} rules>"


def rules_of(rule_set: RuleSet) -> list[Rule]:
    """In the order in which they are tried."""
    return sorted(rule_set._rules, key=lambda rule: -rule.priority)


@contextmanager
def blaming_rule(rule_set: RuleSet, name: object) -> Iterator[None]:
    try:
        yield
    except InputError as error:
        raise RuleError(f"the rule {name!r} of {rule_set.name}: {error}") from error.__cause__
    except RecursionError:
        raise RuleError(f"the rule {name!r} of {rule_set.name}: its expression is nested too deeply") from None


def _filled(value: complex, result_shape: PlainShape) -> Answer:
    if result_shape is None or None in result_shape:
        return Decline("its result has an unknown shape")
    return np.broadcast_to(value, result_shape)  # type: ignore[arg-type]


def _name_of(function: Callable[..., Any]) -> str:
    return getattr(function, "__name__", type(function).__name__)


def _compile(pattern: Expression, where: Any, is_exact: bool) -> list[Case]:
    cases = compile_pattern(as_expression(pattern), list(conditions_in(where)))
    literals = (place.expression for case in cases for place in case.registers)
    if is_exact and any(isinstance(literal, Literal) and literal.is_approximate for literal in literals):
        raise InputError("about matches more than one number, so it needs exact=False")
    return cases


def _check_replacement(replacement: Expression, case: Case) -> None:
    """All that does not depend on dtypes, so that a mistake shows even if nothing matches."""
    pending, seen = [replacement], set()
    while pending:
        if (expression := pending.pop()) in seen:
            continue
        seen.add(expression)
        if isinstance(expression, Variable) or expression in case.places:
            case.place_of(expression)
        elif isinstance(expression, Output):
            pending.append(expression.node)
        elif isinstance(expression, Call) and expression not in case.nodes:
            check_call(expression.op, len(expression.inputs), list(expression.attrs))
            for name, value in expression.attrs.items():
                case.attribute_of(value) if isinstance(value, Variable) else attribute_of(expression, name, value)
            pending += expression.inputs
        elif isinstance(expression, Literal):
            natural_dtype(expression.value)
        elif isinstance(expression, AnyOf | Shared):
            raise InputError("any_of and shared are for patterns, and have no place in a replacement")
        elif isinstance(expression, Tensor):
            raise InputError("a replacement holds its pattern's variables, and no tensor of a graph")


def _parameters(function: Callable[..., Any], cases: list[Case]) -> tuple[Parameter, ...]:
    offers = [_offered(case) for case in cases]
    taken = []
    for name, parameter in inspect.signature(function).parameters.items():
        if all(name in offer for offer in offers):
            taken.append(offers[0][name])
        elif parameter.default is parameter.empty:
            common = [other for other in offers[0] if all(other in offer for offer in offers)]
            hint = suggest(name, common) or f"; choose from {', '.join(common)}"
            raise InputError(f"its function takes {name!r}, which not every match of its pattern binds{hint}")
    return tuple(taken)


def _offered(case: Case) -> dict[str, Parameter]:
    variables = [expression for expression in case.places if isinstance(expression, Variable)]
    aspects = [Parameter(f"{v.name}_{aspect}", v, aspect) for v in variables for aspect in ("shape", "dtype")]
    plain = [Parameter(v.name, v, "") for v in (*variables, *map(Variable, case.attributes)) if v != RESULT]
    return {parameter.name: parameter for parameter in (*aspects, *plain)}
