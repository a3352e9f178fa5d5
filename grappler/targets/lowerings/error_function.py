"""Erf and Erfc for TF Lite, which has neither, but makes one op of a GELU that is spelled with them."""

import math
from functools import reduce

from grappler.rewrite.expressions import Expression
from grappler.rewrite.finding import find
from grappler.rewrite.language import Decline, RuleSet, about, any_of, op, tensors
from grappler.rewrite.rule_set import Answer
from grappler.rewrite.runner import RulePass
from grappler.rewrite.views import Node
from grappler.schema import dtypes

# Formula 7.1.26 of Abramowitz and Stegun, which is off by 1.5e-7 at most.
_SCALE = 0.3275911
_COEFFICIENTS = (1.061405429, -1.453152027, 1.421413741, -0.284496736, 0.254829592)

(_X,) = tensors("x")


def _scaled(x: Expression) -> Expression:
    return any_of(x * about(math.sqrt(0.5)), x / about(math.sqrt(2)))


_GELU = (0.5 * _X) * any_of(op.Erfc(_scaled(-_X)), 1 + op.Erf(_scaled(_X)))

_RULES = RuleSet("lower_erf")
ERF = RulePass(_RULES)


@_RULES.visit(op.Erf, op.Erfc, exact=False)
def approximate_erf(node: Node) -> Answer:
    if node.attrs["T"] not in dtypes.FLOATS:
        return None
    if _is_in_gelu(node):
        return Decline("the converter makes one op of its GELU")
    (x,) = node.inputs
    t = 1 / (1 + _SCALE * op.Abs(x))
    polynomial = reduce(lambda total, coefficient: (total + coefficient) * t, _COEFFICIENTS[1:], _COEFFICIENTS[0] * t)
    tail = polynomial * op.Exp(-(x * x))
    return op.Sign(x) * (1 - tail) if node.op == "Erf" else op.SelectV2(op.Less(x, 0), 2 - tail, tail)


def _is_in_gelu(node: Node) -> bool:
    for _ in range(1 if node.op == "Erfc" else 2):
        if len(readers := node.outputs[0].consumers) != 1 or node._source.edit.is_needed_as_node(node.index):
            return False
        (node,) = readers
    return node.op == "Mul" and node.attrs["T"] == dtypes.FLOAT and find(_GELU, node.outputs[0]) is not None
