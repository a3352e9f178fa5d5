"""Mathematical functions of real numbers, spelled with more common ones."""

import math
from collections.abc import Callable
from typing import Any

from grappler.rewrite.expressions import Expression
from grappler.rewrite.language import Decline, op
from grappler.rewrite.rule_set import Answer
from grappler.rewrite.views import Node
from grappler.schema import dtypes
from grappler.targets.lowerings.spellings import Spelling, Spellings

SMALL = 0.01  # below this, a few terms of a series are closer than a formula that cancels


# tf2onnx selects by multiplying with 0 and 1, so the side that is not taken is kept finite.


def _near_zero(x: Expression, square: float, cube: float, formula: Expression) -> Expression:
    """The numbers are the series' coefficients, after that of x."""
    small = op.Maximum(op.Minimum(x, SMALL), -SMALL)
    return op.SelectV2(op.Less(op.Abs(x), SMALL), small * (1 + small * (square + small * cube)), formula)


def _log1p(x: Expression) -> Expression:
    return _near_zero(x, -1 / 2, 1 / 3, op.Log(1 + x))


def _sinh(x: Expression) -> Expression:
    return _near_zero(x, 0, 1 / 6, op.Exp(x - math.log(2)) - op.Exp(-x - math.log(2)))


def _asinh(x: Expression) -> Expression:
    size = op.Abs(x)
    large = op.Maximum(size, 1)  # taken out of the root, where its square may overflow
    root = large * op.Sqrt(op.Square(op.Minimum(size, 1)) + op.Square(1 / large))
    return _near_zero(x, 0, -1 / 6, op.Sign(x) * op.Log(size + root))


def _unless_zero(x: Expression, value: Expression) -> Expression:
    """1 where x is 0."""
    return op.SelectV2(op.Equal(x, 0), 1, value)


_FORMULAS: dict[str, Callable[..., Any]] = {
    "Acos": lambda x: op.Atan2(op.Sqrt((1 - x) * (1 + x)), x),
    "Acosh": lambda x: op.Log(x + op.Sqrt(x - 1) * op.Sqrt(x + 1)),
    "Asin": lambda x: op.Atan2(x, op.Sqrt((1 - x) * (1 + x))),
    "Asinh": _asinh,
    "Atan": lambda x: op.Atan2(x, op.OnesLike(x)),
    "Atanh": lambda x: _near_zero(x, 0, 1 / 3, 0.5 * (op.Log(1 + x) - op.Log(1 - x))),  # no Log of an infinity
    "Cosh": lambda x: op.Exp(x - math.log(2)) + op.Exp(-x - math.log(2)),
    "Erfc": lambda x: 1 - op.Erf(x),
    "Expm1": lambda x: op.Tanh(0.5 * x) * (op.Exp(x) + 1),
    "Inv": lambda x: 1 / x,
    "L2Loss": lambda x: 0.5 * op.Sum(op.Reshape(x * x, [-1]), 0),
    "Log1p": _log1p,
    "MulNoNan": lambda x, y: _unless_zero(y, x) * y,
    "Sinh": _sinh,
    "Softsign": lambda x: x / (op.Abs(x) + 1),
    "Xdivy": lambda x, y: x / _unless_zero(x, y),
    "Xlog1py": lambda x, y: x * _log1p(_unless_zero(x, y)),
    "Xlogy": lambda x, y: x * op.Log(_unless_zero(x, y)),
}


def _of_floats(formula: Callable[..., Any]) -> Spelling:
    def spelling(node: Node) -> Answer:
        return formula(*node.inputs) if node.attrs["T"] in dtypes.FLOATS else Decline("its numbers are no real floats")

    return spelling


FUNCTIONS = Spellings({name: _of_floats(formula) for name, formula in _FORMULAS.items()})
