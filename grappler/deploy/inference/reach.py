"""Which nodes the outputs take their values from, given the choices that are known."""

from collections.abc import Iterable

from grappler.functions.calls import USES_FUNCTION, first_argument
from grappler.ops.traits import WHILES
from grappler.program.activations import Activation, Value
from grappler.program.scalars import CHOICES, Scalars, condition_of
from grappler_core.flags import ARGUMENT, IDENTITY_N

_TURNS = ARGUMENT | IDENTITY_N | USES_FUNCTION


class Reach:
    """Control inputs are not followed: what only they lead to gives no output its value."""

    def __init__(self, outputs: Iterable[Value], scalars: Scalars, ends: Iterable[Value] = ()) -> None:
        """`ends` are left out, with all that only they lead to."""
        self._scalars = scalars
        self._nodes: set[tuple[Activation, int]] = set()
        self._seen: set[tuple[Activation, int, int]] = set(ends)
        self.add(outputs)

    def __contains__(self, value: object) -> bool:
        return isinstance(value, Value) and value[:2] in self._nodes

    def add(self, values: Iterable[Value]) -> None:
        stack: list[tuple[Activation, int, int]] = list(values)
        while stack:
            if (tensor := stack.pop()) not in self._seen:
                activation, node, _ = tensor
                self._seen.add(tensor)
                self._nodes.add((activation, node))
                graph = activation.graph
                if graph.has(node, _TURNS) or graph.op(node) in CHOICES:
                    stack += self._sources(Value(*tensor))
                elif not graph.is_fed(node):
                    stack += [(activation, source, port) for source, port in graph.inputs(node)]

    def _sources(self, value: Value) -> list[Value]:
        activation, node, port = value
        if activation.graph.has(node, ARGUMENT) and (caller := activation.caller):
            index, call = activation.arguments.index(node), Value(caller, activation.call)
            again = [caller.callees(call.node)[1].results[index]] if call.op in WHILES else []
            return [call.input(index + first_argument(caller.graph.kind(call.node))), *again]
        if value.op in CHOICES and (way := self._scalars.way_taken(value)) and (choice := condition_of(value)):
            return [choice[0], way]
        if value.op == "IdentityN":
            return value.inputs[port : port + 1]
        if not (callees := activation.callees(node)):
            return value.inputs
        if value.op in WHILES:
            return [callees[0].results[0], *(Value(callees[1], n) for n in callees[1].arguments[port : port + 1])]
        selector = value.inputs[: first_argument(activation.graph.kind(node))]
        return [*selector, *(result for callee in callees for result in callee.results[port : port + 1])]
