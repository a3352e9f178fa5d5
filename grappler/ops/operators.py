"""Arithmetic, comparison and logic on single tracked values, each a number, a Symbol or unknown."""

import math
from collections.abc import Callable
from typing import TypeAlias

from grappler.ops.dims import minus, plus, quotient, times
from grappler.ops.facts import Dim
from grappler.ops.groups import ADDS

Operator: TypeAlias = Callable[[Dim, Dim], Dim]


def _bounds(value: Dim) -> tuple[float, float]:
    if isinstance(value, int):
        return value, value
    return (-math.inf if value is None else 0), math.inf


def _less(a: Dim, b: Dim) -> Dim:
    (least_a, most_a), (least_b, most_b) = _bounds(a), _bounds(b)
    if most_a < least_b:
        return True
    return False if least_a >= most_b or (a == b and a is not None) else None


def _equal(a: Dim, b: Dim) -> Dim:
    if a == b and a is not None:
        return True
    return False if _less(a, b) or _less(b, a) else None


def _remainder(a: Dim, b: Dim) -> Dim:
    if isinstance(a, int) and isinstance(b, int):
        return a % b
    return 0 if b == 1 else None


def logical_not(a: Dim) -> Dim:
    return None if a is None else not a


def logical_and(a: Dim, b: Dim) -> Dim:
    return False if a == 0 or b == 0 else None if a is None or b is None else True


def logical_or(a: Dim, b: Dim) -> Dim:
    return True if a or b else None if a is None or b is None else False


def maximum(a: Dim, b: Dim) -> Dim:
    return a if _less(a, b) is False else b if _less(b, a) is False else None


def minimum(a: Dim, b: Dim) -> Dim:
    return b if _less(a, b) is False else a if _less(b, a) is False else None


# Results may still overflow the dtype.
ARITHMETIC: dict[str, Operator] = {
    **dict.fromkeys(ADDS, plus),
    "Sub": minus,
    "Mul": times,
    "FloorDiv": quotient,
    "FloorMod": _remainder,
    "Maximum": maximum,
    "Minimum": minimum,
}

PREDICATES: dict[str, Operator] = {
    "Equal": _equal,
    "NotEqual": lambda a, b: logical_not(_equal(a, b)),
    "Less": _less,
    "Greater": lambda a, b: _less(b, a),
    "LessEqual": lambda a, b: logical_not(_less(b, a)),
    "GreaterEqual": lambda a, b: logical_not(_less(a, b)),
    "LogicalAnd": logical_and,
    "LogicalOr": logical_or,
}
