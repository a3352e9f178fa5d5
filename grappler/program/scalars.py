"""Works out the single numbers that steer a model: its flags, its rates, and the branches that they choose."""

import operator
from collections.abc import Callable, Container, Mapping
from typing import Any

import numpy as np

from grappler.ops.traits import IFS, MERGES, SWITCHES, op_set
from grappler.program.activations import SELECTS, Value
from grappler.schema import dtypes
from grappler_core.flags import SWITCH

MAX_STEPS = 100  # in working out one number

CHOICES = MERGES | SELECTS | IFS

_SAME_ELEMENTS = op_set("Reshape Squeeze ExpandDims BroadcastTo")
_ARITHMETIC: dict[str, Callable[..., Any]] = {
    **dict.fromkeys(("Add", "AddV2"), operator.add),
    **dict.fromkeys(("Div", "RealDiv"), operator.truediv),
    "Sub": operator.sub,
    "Mul": operator.mul,
    "Neg": operator.neg,
    "Pow": operator.pow,
    "Sqrt": np.sqrt,
    "Rsqrt": lambda x: 1 / np.sqrt(x),
    "Reciprocal": lambda x: 1 / x,
    "Minimum": min,
    "Maximum": max,
    "Equal": operator.eq,
    "NotEqual": operator.ne,
    "Less": operator.lt,
    "LessEqual": operator.le,
    "Greater": operator.gt,
    "GreaterEqual": operator.ge,
    "LogicalNot": operator.not_,
    "LogicalAnd": min,
    "LogicalOr": max,
}
_DECISIVE = {"Mul": 0.0, "LogicalAnd": 0.0, "LogicalOr": 1.0}  # one such operand settles the result


class Scalars:
    """The one number that fills a tensor, if some tensors have the `assumed` values. None stands for unknown."""

    def __init__(self, assumed: Mapping[Value, float | None] | None = None) -> None:
        self.assumed = assumed or {}
        self.unknowns: list[Value] = []  # the tensors at which it had to stop
        self._known: dict[Value, float | None] = {}
        self._depth = self._n_steps = 0

    def of(self, value: Value) -> float | None:
        self._n_steps = self._n_steps + 1 if self._depth else 0
        if self._n_steps > MAX_STEPS:
            self.unknowns.append(value)
            return None
        value = value.origin(_SAME_ELEMENTS)
        if value not in self._known:
            self._depth += 1
            self._known[value] = self._work_out(value)
            self._depth -= 1
        return self._known[value]

    def _work_out(self, value: Value) -> float | None:
        op = value.op
        if value in self.assumed:
            if self.assumed[value] is not None:
                return self.assumed[value]
        elif op == "Const":
            array = value.array
            if array is not None and array.size and array.dtype.kind not in "OSUc":
                first = array.flat[0]
                if array.size == 1 or (first == array.flat[-1] and (array == first).all()):
                    return float(first)
        elif op in ("ZerosLike", "OnesLike", "Fill"):
            return self.of(value.input(1)) if op == "Fill" else float(op == "OnesLike")
        elif op == "Cast":
            number, dtype = self.of(value.input(0)), value.attrs["DstT"]
            if number is None or dtype not in dtypes.INTEGERS | {dtypes.BOOL}:
                return number
            return float(number != 0) if dtype == dtypes.BOOL else float(np.trunc(number))
        elif op in _ARITHMETIC and (op != "Div" or value.attrs["T"] not in dtypes.INTEGERS):
            return _compute(op, [self.of(operand) for operand in value.inputs])
        elif op in CHOICES:
            if (way := self.way_taken(value)) is not None:
                return self.of(way)
            if op in MERGES and condition_of(value) is None:
                self.unknowns.append(value)
            return None
        self.unknowns.append(value)
        return None

    def way_taken(self, choice: Value) -> Value | None:
        """What a Merge, Select or If gives, if its condition is known."""
        if (found := condition_of(choice)) is None or (holds := self.of(found[0])) is None:
            return None
        return next(iter(found[1][0 if holds else 1 :]), None)

    def origin(self, value: Value, through: Container[str] = ()) -> Value:
        """`Value.origin`, also through the choices that are known."""
        while (value := value.origin(through)).op in CHOICES and (way := self.way_taken(value)) is not None:
            value = way
        return value

    def is_dead(self, node: Value) -> bool:
        """Whether it is known to be in a branch that is not taken."""
        gate = gate_of(node)
        while gate is not None:
            if (holds := self.of(gate.input(1))) is not None and bool(holds) != bool(gate.port):
                return True
            gate = gate_of(gate.input(1))
        if (caller := node.activation.caller) is None:
            return False
        call = Value(caller, node.activation.call)
        if call.op in IFS and (holds := self.of(call.input(0))) is not None:
            return node.activation is not caller.callees(call.node)[0 if holds else -1] or self.is_dead(call)
        return self.is_dead(call)


def _compute(op: str, operands: list[float | None]) -> float | None:
    if None in operands:
        return _DECISIVE[op] if op in _DECISIVE and _DECISIVE[op] in operands else None
    with np.errstate(all="ignore"):
        return float(_ARITHMETIC[op](*map(np.float64, operands)))


def condition_of(choice: Value) -> tuple[Value, list[Value]] | None:
    """That of a Merge, Select or If, and what the tensor is if it holds and if not."""
    op, inputs = choice.op, choice.inputs
    if op in SELECTS:
        return inputs[0], inputs[1:]
    if op in IFS:
        branches = choice.activation.callees(choice.node)
        ways = [result for branch in branches for result in branch.results[choice.port : choice.port + 1]]
        return (inputs[0], ways) if len(ways) == 2 else None
    if choice.port or len(inputs) != 2:
        return None
    first, second = map(gate_of, inputs)
    if first is None or second is None or first.port == second.port:
        return None
    if first.input(1).origin() != second.input(1).origin():
        return None
    return first.input(1), inputs[:: 1 if first.port else -1]


def gate_of(value: Value) -> Value | None:
    """The Switch output that opens the innermost TF1 branch that holds the tensor."""
    activation, graph, tensor, depth = value.activation, value.activation.graph, value.tensor, 0
    if not graph.has_any(SWITCH):
        return None
    while True:  # in a branch, every path back leads through one of its Switches
        op = graph.op(tensor[0])
        if op in SWITCHES and depth == 0:
            return gate if (gate := Value(activation, *tensor)).is_sound() else None
        depth += (op in MERGES) - (op in SWITCHES)
        sources = graph.inputs(tensor[0]) or [(node, 0) for node in graph.controls(tensor[0])]
        if not sources or max(sources)[0] >= tensor[0]:  # a loop's back edge
            return None
        tensor = sources[-1 if op in SWITCHES else 0]
