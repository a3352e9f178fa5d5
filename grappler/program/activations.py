"""Follows tensors back through calls, conds and loops, and works out the scalars that steer a model."""

import operator
from collections.abc import Callable, Container, Iterator, Mapping
from functools import cached_property
from typing import Any, NamedTuple

import numpy as np

from grappler.functions.calls import USES_FUNCTION, first_argument, is_call
from grappler.functions.function import Function
from grappler.functions.module import Module
from grappler.functions.traversal import post_order
from grappler.graph.core import Edit, Graph, Tensor
from grappler.ops.traits import IFS, INPUTS, WHILES, op_set
from grappler.schema import dtypes
from grappler_core.flags import ARGUMENT, NEXT_ITERATION

MAX_ACTIVATIONS = 20_000
MAX_NESTING = 64
MAX_STEPS = 200  # in working out one scalar

SWITCHES = op_set("Switch RefSwitch")
SELECTS = op_set("Select SelectV2")
CARRIERS = SWITCHES | op_set("Identity RefIdentity StopGradient Snapshot Enter RefEnter EnsureShape")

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


class Activation:
    """The top graph, or a function's body as one node runs it."""

    def __init__(
        self, module: Module, function: Function | None = None, caller: "Activation | None" = None, call: int = -1
    ) -> None:
        self.module, self.function, self.caller, self.call = module, function, caller, call
        self.scope = function.body if function and function.body else module.top
        self.graph: Graph = self.scope.graph
        self.depth: int = caller.depth + 1 if caller else 0
        self._callees: dict[int, list[Activation]] = {}

    @cached_property
    def links(self) -> Edit:
        """To ask for consumers and shapes. It is never changed."""
        return Edit(self.graph, self.module.shapes.analyze)

    @cached_property
    def arguments(self) -> list[int]:
        return self.function.body.arguments if self.function and self.function.body else []

    @cached_property
    def results(self) -> list["Value"]:
        nodes = self.function.body.results if self.function and self.function.body else []
        return [Value(self, node).input(0) for node in nodes]

    def callees(self, node: int) -> list["Activation"]:
        if node not in self._callees:
            runs = self.graph.has(node, USES_FUNCTION) and self.depth < MAX_NESTING
            functions = self.module.library.instances(self.graph.kind(node)) if runs else []
            self._callees[node] = [Activation(self.module, f, self, node) for f in functions if not f.is_recursive]
        return self._callees[node]

    def passed(self, argument: int) -> "Value | None":
        """What the caller gives for this argument node, unless a loop changes it."""
        if self.caller is None:
            return None
        index, call = self.arguments.index(argument), Value(self.caller, self.call)
        if call.op in WHILES:
            body = self.caller.callees(self.call)[-1]
            returned = body.results[index]
            while returned.op == "Identity":
                returned = returned.input(0)
            if returned.node != body.arguments[index]:
                return None
        return call.input(index + first_argument(self.graph_of_caller.kind(self.call)))

    @property
    def graph_of_caller(self) -> Graph:
        assert self.caller is not None
        return self.caller.graph

    def find(self, ops: Container[str]) -> Iterator["Value"]:
        """The nodes of these ops here, and in all that this graph runs."""
        library, holders, queue = self.module.library, set[Function](), [self]

        def callees(function: Function) -> list[Function]:
            kinds = function.body.graph.kinds_having(USES_FUNCTION) if function.body else []
            return [callee for kind in kinds for callee in library.instances(kind)]

        called = [f for kind in self.graph.kinds_having(USES_FUNCTION) for f in library.instances(kind)]
        for function in post_order(called, callees):
            if function.body and (function.body.graph.kinds_with_ops(ops) or holders.intersection(callees(function))):
                holders.add(function)
        for activation in queue:
            yield from filter(Value.is_sound, (Value(activation, node) for node in activation.graph.with_ops(ops)))
            for node in activation.graph.having(USES_FUNCTION) if holders and len(queue) < MAX_ACTIVATIONS else ():
                queue += [callee for callee in activation.callees(node) if callee.function in holders]


class Value(NamedTuple):
    """A tensor in one activation. It also stands for its node."""

    activation: Activation
    node: int
    port: int = 0

    def is_sound(self) -> bool:
        graph = self.activation.graph
        return graph.kind(self.node).n_inputs == len(graph.inputs(self.node)) and not graph.is_fed(self.node)

    @property
    def op(self) -> str:
        """Empty if the node is malformed or fed, and so may give anything."""
        op = self.activation.graph.op(self.node)
        return op if op in INPUTS or self.is_sound() else ""

    @property
    def name(self) -> str:
        return self.activation.graph.name(self.node)

    @property
    def attrs(self) -> Mapping[str, Any]:
        return self.activation.graph.attrs(self.node)

    @property
    def tensor(self) -> Tensor:
        return self.node, self.port

    @property
    def inputs(self) -> list["Value"]:
        return [Value(self.activation, *tensor) for tensor in self.activation.graph.inputs(self.node)]

    def input(self, slot: int) -> "Value":
        return Value(self.activation, *self.activation.graph.inputs(self.node)[slot])

    @property
    def array(self) -> dtypes.Array | None:
        """That of the constant that it comes from."""
        origin = self.origin()
        return origin.activation.graph.kind(origin.node).value if origin.op == "Const" else None

    def origin(self, through: Container[str] = ()) -> "Value":
        """Where it is computed: before all that only hands it on, and before the first inputs of these ops."""
        value = self
        while True:
            activation, node, port = value
            op, source = value.op, None
            if op in CARRIERS or op in through or op == "IdentityN":
                source = value.input(port if op == "IdentityN" and port < len(value.inputs) else 0)
            elif activation.graph.has(node, ARGUMENT):
                source = activation.passed(node)
            elif op and is_call(activation.graph.kind(node)) and (callees := activation.callees(node)):
                source = next(iter(callees[0].results[port:]), None)
            if source is None:
                return value
            value = source

    def readers(self, through: Container[str] = ()) -> Iterator[tuple["Value", int]]:
        """(node, slot) for what takes it in the end, in functions too. The reverse of `origin`."""
        queue, seen = [self], {self}
        for activation, node, port in queue:
            for consumer, slot, read in activation.links.consumers(node):
                if read == port:
                    reader = Value(activation, consumer)
                    if (onward := reader._handed_on(slot, through)) is None:
                        yield reader, slot
                    else:
                        queue += [value for value in onward if value not in seen]
                        seen.update(onward)

    def _handed_on(self, slot: int, through: Container[str]) -> "list[Value] | None":
        activation, node, _ = self
        op, kind = self.op, activation.graph.kind(node)
        if slot == 0 and (op in CARRIERS or op in through):
            return [self, self._replace(port=1)] if op in SWITCHES else [self]
        if op == "IdentityN":
            return [self._replace(port=slot)]
        if op and slot >= first_argument(kind) and (callees := activation.callees(node)):
            return [Value(callee, callee.arguments[slot - first_argument(kind)]) for callee in callees]
        if activation.caller and activation.function and (body := activation.function.body) and node in body.results:
            index = body.results.index(node)
            if is_call(activation.graph_of_caller.kind(activation.call)):
                return [Value(activation.caller, activation.call, index)]
            if activation.graph_of_caller.op(activation.call) in WHILES and index < len(activation.arguments):
                return [] if activation.passed(activation.arguments[index]) else None
        return None


class Scalars:
    """Works out the one number that fills a tensor, if the top graph's inputs have the `assumed` values."""

    def __init__(self, assumed: Mapping[int, float] | None = None) -> None:
        self._assumed = assumed or {}
        self._n_steps = 0
        self.unknowns: list[Value] = []  # what it met and could not work out

    def of(self, value: Value) -> float | None:
        self._n_steps = 0
        return self._of(value)

    def _of(self, value: Value) -> float | None:
        self._n_steps += 1
        if self._n_steps > MAX_STEPS:
            return None
        value = value.origin(_SAME_ELEMENTS)
        op = value.op
        if op in INPUTS and value.activation.caller is None and value.node in self._assumed:
            return self._assumed[value.node]
        if op == "Const" and (array := value.array) is not None and array.size and array.dtype.kind not in "OSUc":
            return float(array.flat[0]) if array.flat[0] == array.flat[-1] and (array == array.flat[0]).all() else None
        if op in ("ZerosLike", "OnesLike", "Fill"):
            return self._of(value.input(1)) if op == "Fill" else float(op == "OnesLike")
        if op == "Cast":
            number, dtype = self._of(value.input(0)), value.attrs["DstT"]
            if number is None or dtype not in dtypes.INTEGERS | {dtypes.BOOL}:
                return number
            return float(number != 0) if dtype == dtypes.BOOL else float(np.trunc(number))
        if op in _ARITHMETIC and (op != "Div" or value.attrs["T"] not in dtypes.INTEGERS):
            return self._compute(op, [self._of(operand) for operand in value.inputs])
        if op in SELECTS or op in IFS:
            ways = value.inputs[1:]
            if op in IFS:
                callees = value.activation.callees(value.node)
                ways = [result for callee in callees for result in callee.results[value.port : value.port + 1]]
            condition = self._of(value.input(0))
            return None if condition is None or len(ways) != 2 else self._of(ways[0 if condition else 1])
        if op == "Merge" and value.port == 0:
            live = [way for way in value.inputs if not self._is_dead(way)]
            return self._of(live[0]) if len(live) == 1 else None
        self.unknowns.append(value)
        return None

    @staticmethod
    def _compute(op: str, operands: list[float | None]) -> float | None:
        if None in operands:
            return _DECISIVE[op] if op in _DECISIVE and _DECISIVE[op] in operands else None
        with np.errstate(all="ignore"):
            return float(_ARITHMETIC[op](*map(np.float64, operands)))

    def _is_dead(self, value: Value) -> bool:
        if (gate := gate_of(value)) is None:
            return False
        condition = self._of(gate.input(1))
        return condition is not None and bool(condition) != bool(gate.port)


def gate_of(value: Value) -> Value | None:
    """The Switch output that opens the innermost TF1 branch that holds the tensor."""
    activation, graph, depth = value.activation, value.activation.graph, 0
    while True:  # in a branch, every path back leads through one of its Switches
        op = graph.op(value.node)
        if op in SWITCHES and depth == 0:
            return value if value.is_sound() else None
        depth += (op in ("Merge", "RefMerge")) - (op in SWITCHES)
        sources = [*graph.inputs(value.node), *((node, 0) for node in graph.controls(value.node))]
        if not sources or any(graph.has(node, NEXT_ITERATION) for node, _ in sources):
            return None
        value = Value(activation, *sources[-1 if op not in SWITCHES and graph.op(sources[0][0]) == "Const" else 0])
