"""What each variable of a While does, and how often the loop runs."""

from functools import cached_property

from grappler.functions.function import Function
from grappler.functions.module import Module
from grappler.graph import core
from grappler.ops.facts import Dim, Fact
from grappler.ops.groups import ADDS
from grappler.rewrite.views import Graph, Node, Tensor
from grappler.schema import dtypes


class Loop:
    """A While. `starts`, `arguments` and `results` have a tensor for each variable."""

    def __init__(self, node: Node, cond: Function, body: Function, module: Module) -> None:
        self.node, self.cond, self.body, self._module = node, cond, body, module
        self.starts = node.inputs
        self.graph, self.arguments, self.results = self._open(body)
        self.variable_of = {argument: index for index, argument in enumerate(self.arguments)}

    @classmethod
    def of(cls, node: Node, module: Module) -> "Loop | None":
        """None unless its functions are pure."""
        functions = module.library.instances(node._source.nodes.kind(node.index))
        if not functions or any(f.state or f.is_recursive or f.has_nameless_resource for f in functions):
            return None
        cond, body = functions
        return cls(node, cond, body, module)

    @classmethod
    def with_any_state(cls, node: Node, module: Module) -> "Loop | None":
        """For those who neither copy nor move any of its work."""
        functions = module.library.instances(node._source.nodes.kind(node.index))
        return cls(node, functions[0], functions[1], module) if functions else None

    def _open(self, function: Function) -> tuple[Graph, list[Tensor], list[Tensor]]:
        assert function.body is not None
        graph = Graph(function.body.graph, self._module.shapes.analyze)
        arguments = [graph[node].outputs[0] for node in function.body.arguments]
        return graph, arguments, [graph[node].inputs[0] for node in function.body.results]

    @cached_property
    def _facts_in_body(self) -> core.Facts:
        assert self.body.body is not None
        edit = self.node._source.edit
        given = {tensor.node.index: [edit.fact((self.node.index, index))] for tensor, index in self.variable_of.items()}
        return self._module.shapes.analyze(self.body.body.graph, {**given})

    def fact_in_body(self, tensor: Tensor) -> Fact:
        """A symbol that some tensor before the loop has too is that size at each step."""
        return self._facts_in_body.of(tensor._id)

    def is_invariant(self, variable: int) -> bool:
        return self.results[variable] == self.arguments[variable]

    @cached_property
    def counters(self) -> list[int]:
        """The variables that start at 0 and grow by 1."""
        return [
            index
            for index, (start, result) in enumerate(zip(self.starts, self.results, strict=True))
            if result.dtype == dtypes.INT32 and scalar_of(start) == 0 and result.node.op in ADDS
            if self.arguments[index] in result.node.inputs and 1 in map(self._scalar_in_body, result.node.inputs)
        ]

    def _scalar_in_body(self, tensor: Tensor) -> int | None:
        """AutoGraph hands the step of a `tf.range` to its loop as a variable."""
        outer = self.invariant_behind(tensor)
        return scalar_of(tensor if outer is None else outer)

    def is_tested(self, variable: int) -> bool:
        """Whether the condition reads it."""
        return bool(self._open(self.cond)[1][variable].consumers)

    def is_counter(self, tensor: Tensor) -> bool:
        """Of a tensor in the body."""
        return self.variable_of.get(tensor) in self.counters

    @cached_property
    def limits(self) -> list[Tensor | int] | None:
        """If the loop just runs while its counters are below some limits: those, as numbers or tensors before it."""
        _, arguments, tests = self._open(self.cond)
        limits: list[Tensor | int] = []
        for test in tests:  # which grows
            if test.node.op == "LogicalAnd":
                tests += test.node.inputs
                continue
            if test.node.op != "Less" or test.node.inputs[0] not in [arguments[index] for index in self.counters]:
                return None
            if (limit := test.node.inputs[1]) in arguments and self.is_invariant(index := arguments.index(limit)):
                limit = self.starts[index]
            elif scalar_of(limit) is None:
                return None
            limits.append(limit if (number := scalar_of(limit)) is None else number)
        return limits

    @cached_property
    def n_steps(self) -> Dim:
        """A number, or the symbol of some tensor's size. None if it is neither."""
        edit = self.node._source.edit
        sizes = {limit if isinstance(limit, int) else _size_in(edit, limit._id) for limit in self.limits or ()}
        if sizes and len(numbers := [size for size in sizes if isinstance(size, int)]) == len(sizes):
            return max(0, min(numbers))
        return sizes.pop() if len(sizes) == 1 else None

    def sequence_behind(self, tensor: Tensor) -> Tensor | None:
        """The tensor before the loop of which this one, in the body, is the row with the counter's index."""
        if tensor.node.op != "TensorListGetItem" or not self.is_counter((inputs := tensor.node.inputs)[1]):
            return None
        if (variable := self.variable_of.get(inputs[0])) is None or not self.is_invariant(variable):
            return None
        start = self.starts[variable].node
        return start.inputs[0] if start.op == "TensorListFromTensor" and start.inputs[0].dtype == tensor.dtype else None

    def invariant_behind(self, tensor: Tensor) -> Tensor | None:
        """The tensor before the loop that this one, in the body, always equals."""
        variable = self.variable_of.get(tensor)
        return self.starts[variable] if variable is not None and self.is_invariant(variable) else None

    @property
    def is_recurrent(self) -> bool:
        """Whether each step computes from the floats of the last, so that steps cannot run side by side."""
        return any(r.dtype in dtypes.FLOATS and not self.is_invariant(index) for index, r in enumerate(self.results))


def scalar_of(tensor: Tensor) -> int | None:
    value = tensor.value
    return int(value) if value is not None and not value.ndim and value.dtype.kind == "i" else None


def is_zero(tensor: Tensor) -> bool:
    value = tensor.node.inputs[1].value if tensor.node.op == "Fill" else tensor.value
    return value is not None and not any(value.tobytes())


def reserved_length(tensor: Tensor) -> Dim:
    """That of an empty list. Asked of the edit, since a visitor that opens a shared node would have to bypass it."""
    edit = tensor._source.edit
    reserve = edit.producer(tensor._id, {"TensorListReserve"})
    return None if reserve is None else _size_in(edit, edit.input(reserve, 1))


def _size_in(edit: core.Edit, scalar: core.Tensor) -> Dim:
    fact = edit.fact(scalar)
    return fact.elements[0] if fact.shape == () and fact.elements else None
