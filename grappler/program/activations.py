"""Follows tensors through calls, conds and loops, without inlining anything."""

from collections.abc import Container, Iterator, Mapping
from functools import cached_property
from typing import Any, NamedTuple

from grappler.functions.body import Body, Scope
from grappler.functions.calls import USES_FUNCTION, first_argument, is_call
from grappler.functions.module import Module
from grappler.functions.traversal import post_order
from grappler.graph.catalog import RESULT_OP
from grappler.graph.core import Edit, Graph, Tensor
from grappler.graph.kinds import Kind
from grappler.ops.traits import INPUTS, SWITCHES, WHILES, op_set
from grappler.schema import dtypes
from grappler_core.flags import ARGUMENT

MAX_ACTIVATIONS = 20_000
MAX_NESTING = 64

SELECTS = op_set("Select SelectV2")
CARRIERS = SWITCHES | op_set("Identity RefIdentity StopGradient Snapshot Enter RefEnter EnsureShape")


class Activation:
    """The top graph, or a function's body as one node runs it."""

    def __init__(
        self, module: Module, scope: Scope | None = None, caller: "Activation | None" = None, call: int = -1
    ) -> None:
        self.module, self.scope, self.caller, self.call = module, scope or module.top, caller, call
        self.graph: Graph = self.scope.graph
        self.depth: int = caller.depth + 1 if caller else 0
        self.root: Activation = caller.root if caller else self
        self.n_below, self.is_cut_short = 0, False  # of the root: past the limits, calls are not looked into
        self.ops: dict[int, str] = {}  # as `Value.op` has found them
        self._callees: dict[int, list[Activation]] = {}

    @cached_property
    def links(self) -> Edit:
        """To ask for consumers and shapes. It is never changed."""
        return Edit(self.graph, self.module.shapes.analyze)

    @cached_property
    def arguments(self) -> list[int]:
        return self.scope.arguments if isinstance(self.scope, Body) else []

    @cached_property
    def result_nodes(self) -> list[int]:
        return self.scope.results if isinstance(self.scope, Body) else []

    @cached_property
    def results(self) -> list["Value"]:
        return [Value(self, node).input(0) for node in self.result_nodes]

    def callees(self, node: int) -> list["Activation"]:
        if node not in self._callees:
            runs = self.graph.has(node, USES_FUNCTION) and Value(self, node).is_sound()
            functions = self.module.library.instances(self.graph.kind(node)) if runs else []
            if any(function.is_recursive for function in functions):
                functions = []
            if functions and (self.depth >= MAX_NESTING or self.root.n_below >= MAX_ACTIVATIONS):
                functions, self.root.is_cut_short = [], True
            self.root.n_below += len(functions)
            self._callees[node] = [Activation(self.module, function.body, self, node) for function in functions]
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
        return call.input(index + first_argument(call.kind))

    def find(self, ops: Container[str], among: dtypes.Array | None = None) -> Iterator["Value"]:
        """The nodes of these ops here, and in all that this graph runs. `among` is a mask of its nodes."""
        library, holders, queue = self.module.library, set[Scope](), [self]

        def chosen(activation: Activation, nodes: list[int]) -> list[int]:
            return nodes if among is None or activation is not self else [node for node in nodes if among[node]]

        def callees(scope: Scope) -> list[Scope]:
            kinds = scope.graph.kinds_having(USES_FUNCTION)
            return [callee.body for kind in kinds for callee in library.instances(kind) if callee.body]

        kinds = {self.graph.kind(node): None for node in chosen(self, self.graph.having(USES_FUNCTION))}
        called: list[Scope] = [f.body for kind in kinds for f in library.instances(kind) if f.body]
        for scope in post_order(called, callees):
            if scope.graph.kinds_with_ops(ops) or holders.intersection(callees(scope)):
                holders.add(scope)
        for activation in queue:
            graph = activation.graph
            yield from filter(Value.is_sound, (Value(activation, n) for n in chosen(activation, graph.with_ops(ops))))
            if holders:
                for node in chosen(activation, graph.having(USES_FUNCTION)):
                    if any(function.body in holders for function in library.instances(graph.kind(node))):
                        queue += activation.callees(node)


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
        ops = self.activation.ops
        if (op := ops.get(self.node)) is None:
            op = self.activation.graph.op(self.node)
            op = ops[self.node] = op if op in INPUTS or self.is_sound() else ""
        return op

    @property
    def name(self) -> str:
        return self.activation.graph.name(self.node)

    @property
    def label(self) -> str:
        """For messages."""
        function = self.activation.scope.name
        return repr(self.name) + (f" in the function {function!r}" if function else "")

    @property
    def kind(self) -> Kind:
        return self.activation.graph.kind(self.node)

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
        return origin.kind.value if origin.op == "Const" else None

    def origin(self, through: Container[str] = ()) -> "Value":
        """Where it is computed: before all that only hands it on, and before the first inputs of these ops."""
        value = self
        while True:
            activation, node, port = value
            op, graph, source = value.op, activation.graph, None
            if op in CARRIERS or op in through or op == "IdentityN":
                source = value.input(port if op == "IdentityN" and port < len(value.inputs) else 0)
            elif graph.has(node, ARGUMENT):
                source = activation.passed(node)
            elif graph.has(node, USES_FUNCTION) and is_call(value.kind) and (callees := activation.callees(node)):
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
        if activation.caller and op == RESULT_OP:
            index = activation.result_nodes.index(node)
            output = Value(activation.caller, activation.call, index)
            if is_call(output.kind):
                return [output]
            if output.op in WHILES and index < len(activation.arguments):
                return [] if activation.passed(activation.arguments[index]) else None
        return None
