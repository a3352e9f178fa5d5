"""Sums and products in another order. Integers wrap around to the same result; floats round to another."""

import operator
from collections.abc import Callable
from functools import partial
from typing import Any

import numpy as np

from grappler.ops.groups import ADDS
from grappler.passes.arithmetic.table import (
    COMMON_FLOATS,
    COMMON_TYPES,
    FLATTENS,
    MAX_JOINED_INPUTS,
    REGROUPS,
    RULES,
    a,
    b,
    x,
    y,
    z,
)
from grappler.rewrite.expressions import Expression
from grappler.rewrite.language import Decline, dtype, op, same_shape
from grappler.rewrite.rule_set import Answer
from grappler.rewrite.views import Node, Tensor, is_private
from grappler.schema.dtypes import DOUBLE, FLOAT, INTEGERS, Array


def _add_bias(value: Expression, bias: Any) -> Expression:
    return op.BiasAdd(value, bias, data_format="NHWC")  # which broadcasts as in numpy


def _combine(
    first: Callable[[Any], Expression], combine: Callable[[Array, Array], Array], a: Array, b: Array
) -> Answer:
    if a.shape != b.shape and a.size != 1 and b.size != 1:
        return Decline("the constants differ in shape")
    if first is _biased and (b.ndim > 1 or b.size > a.size):
        return Decline("the sum of the constants is no bias")
    with np.errstate(all="raise"):
        try:
            return first(np.asarray(combine(a, b)))
        except FloatingPointError:
            return Decline("the combined constant is out of range")


# (x + a) - b is x + (a - b): the first op stays, with a constant made of both.
_biased = partial(_add_bias, x)
_CHAINS = [(partial(operator.mul, x), operator.mul, operator.mul)] + [
    (first, second, operator.add if first_sign == second_sign else operator.sub)
    for first, first_sign in ((x.__add__, 1), (x.__sub__, -1), (x.__rsub__, 1), (_biased, 1))
    for second, second_sign in ((operator.add, 1), (operator.sub, -1), (_add_bias, 1))
]
for first, second, combine in _CHAINS:
    rule, function = partial(RULES.rule, second(first(a), b), priority=REGROUPS), partial(_combine, first, combine)
    rule(name="combine_integer_constants", where=dtype(x, INTEGERS))(function)
    # Not in half precision, where one rounding more or less shows.
    rule(name="combine_float_constants", where=dtype(x, FLOAT, DOUBLE), exact=False)(function)

hoist = partial(RULES.add, "hoist_common_factor", exact=False, priority=REGROUPS)
for join in (operator.add, operator.sub):
    hoist(join(x * z, y * z), join(x, y) * z)
    hoist(join(x / z, y / z), join(x, y) / z, where=dtype(x, COMMON_FLOATS))


@RULES.visit(op.Add, op.AddV2, op.AddN, reading=[op.Add, op.AddV2, op.AddN], exact=False, priority=FLATTENS)
def flatten_sums(node: Node) -> Answer:
    """(x + y) + z => AddN(x, y, z), which does not broadcast."""
    terms = [part for term in node.inputs for part in _terms_of(term)]
    if terms == node.inputs or node.attrs["T"] not in COMMON_TYPES:
        return None
    if not all(same_shape(terms[0], term) for term in terms):
        return Decline("its terms may differ in shape")
    return op.AddN(terms)


def _terms_of(term: Tensor) -> list[Tensor]:
    is_private_sum = term.node.op in (*ADDS, "AddN") and is_private(term)
    return term.node.inputs if is_private_sum and len(term.node.inputs) < MAX_JOINED_INPUTS else [term]
