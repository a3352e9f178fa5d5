"""Where two rules may match one node, their priorities decide, and never the order in which they were declared."""

from itertools import combinations

import numpy as np
import pytest

from grappler.passes import arithmetic, debug_stripper, shape
from grappler.passes.constfold import idle_ops
from grappler.rewrite.declarations import signature_of
from grappler.rewrite.expressions import Literal, Variable
from grappler.rewrite.patterns import FILLING_OPS, UNIFORM_OPS
from grappler.rewrite.rule_set import rules_of
from grappler.rules import RuleSet, constants, dtype, op, tensors
from grappler_core import match


def inputs_of(case, index):
    return [i for i, place in enumerate(case.registers) if place.parent == index]


def may_be_one(a, i, b, j):
    """Whether some tensor fits both register i of case a and register j of case b."""
    first, second = a.registers[i], b.registers[j]
    types = [[s.operand for s in case.steps if s[:2] == (match.DTYPE, k)] for case, k in ((a, i), (b, j))]
    if all(types) and types[0][0].isdisjoint(types[1][0]):
        return False
    if None in (a.outline(i), b.outline(j)):
        return True
    if first.call and second.call:
        return _may_be_one_node(a, i, b, j)
    if first.call or second.call:
        call, other = (first.call, second) if first.call else (second.call, first)
        return isinstance(other.expression, Literal) and str(call.op) in {*UNIFORM_OPS, *FILLING_OPS}
    if isinstance(first.expression, Literal) and isinstance(second.expression, Literal):
        return np.array_equal(first.expression.value, second.expression.value)
    return True


def _may_be_one_node(a, i, b, j):
    first, second = a.registers[i].call, b.registers[j].call
    values = [(value, second.attrs[name]) for name, value in first.attrs.items() if name in second.attrs]
    if any(x != y for x, y in values if not isinstance(x, Variable) and not isinstance(y, Variable)):
        return False
    others = inputs_of(b, j)
    orders = [others, others[::-1]] if b.outline(j)[3] else [others]
    return not set(first.op.names).isdisjoint(second.op.names) and any(
        all(may_be_one(a, k, b, m) for k, m in zip(inputs_of(a, i), order, strict=False))  # a visitor lists none
        for order in orders
    )


def operand_types(case):
    """The dtypes that the conditions allow for the root's attribute T, or None for any."""

    def has_the_roots_type(index):
        place = case.registers[index]
        signature = signature_of(case.registers[place.parent].call.op)
        passes_it_on = signature.outputs[0].type_attr == "T" and place.parent and has_the_roots_type(place.parent)
        return signature.inputs[place.slot].type_attr == "T" and (place.parent == 0 or passes_it_on)

    allowed = [s.operand for s in case.steps if s.code == match.DTYPE and s.register and has_the_roots_type(s.register)]
    return frozenset.intersection(*allowed) if allowed else None


def may_overlap(a, b):
    types = operand_types(a), operand_types(b)
    return may_be_one(a, 0, b, 0) and (None in types or bool(types[0] & types[1]))


def ties(rule_set):
    """Rules of one name are forms of one identity, and give one result."""
    return sorted(
        {
            (first.name, second.name)
            for first, second in combinations(rules_of(rule_set), 2)
            if first.priority == second.priority and first.name != second.name
            if any(may_overlap(a, b) for a in first.cases for b in second.cases)
        }
    )


@pytest.mark.parametrize("module", [arithmetic, idle_ops, shape, debug_stripper])
def test_no_two_built_in_rules_tie(module):
    assert ties(module.RULES) == []


x, y = tensors("x y")
(p,) = constants("p")


@pytest.mark.parametrize(
    ("first", "second", "how", "is_tie"),
    [
        (op.Neg(x) * y, y * op.Abs(x), {}, True),
        (x / p, x / 1, {}, True),
        (x / p, x / 1, {"priority": 1}, False),
        (x / p, x / 1, {"where": dtype(x, "int32")}, False),
        (x / 2, x / 1, {}, False),
        (x - op.Neg(y), x - op.Abs(y), {}, False),
        (op.Sum(x, p, keep_dims=True), op.Sum(x, p, keep_dims=False), {}, False),
    ],
)
def test_a_tie_is_found(first, second, how, is_tie):
    rules = RuleSet("two")
    rules.add("first", first, x, where=dtype(x, "float32"))
    rules.add("second", second, x, **how)
    assert ties(rules) == [("first", "second")] * is_tie
