"""The shape analysis, carried through calls, If, Case and While."""

from collections.abc import Sequence

from grappler.functions.calls import USES_FUNCTION, first_argument
from grappler.functions.function import Function
from grappler.functions.library import Library
from grappler.graph.kinds import Kind
from grappler.graph.shapes import ShapeAnalysis
from grappler.ops.facts import UNKNOWN, Dim, Fact, Symbol
from grappler.ops.traits import WHILES

MAX_CALL_DEPTH = 6  # deeper calls have unknown results; each level may multiply the work
MAX_LOOP_SWEEPS = 6


class ModuleShapes(ShapeAnalysis):
    def __init__(self, library: Library, producer_version: int) -> None:
        super().__init__(producer_version)
        self._library = library
        self._depth = 0

    def transfer(self, kind: Kind, inputs: list[Fact], fed: bool) -> Sequence[Fact]:
        if not self._library.catalog.flags_of(kind) & USES_FUNCTION:
            return super().transfer(kind, inputs, fed)
        functions = self._library.instances(kind)
        if fed or not functions or kind.n_inputs != len(inputs) or self._depth == MAX_CALL_DEPTH:
            return ()
        arguments = inputs[first_argument(kind) :]
        self._depth += 1
        try:
            if kind.op in WHILES:
                return self._loop_invariants(functions[1], arguments)
            branches = [self._results(function, arguments) for function in functions]
            return [self.join(list(facts)) for facts in zip(*branches, strict=True)]
        finally:
            self._depth -= 1

    def _results(self, function: Function, arguments: list[Fact]) -> list[Fact]:
        body = function.body
        assert body is not None
        # Unknown sizes among the arguments get symbols of this call's own, which must not outlive it.
        facts = self.analyze(body.graph, {node: [fact] for node, fact in zip(body.arguments, arguments, strict=True)})
        known = {dim for fact in arguments for row in fact for dim in row or () if isinstance(dim, Symbol)}
        return [_within(facts.of(body.graph.inputs(node)[0]), known) for node in body.results]

    def _loop_invariants(self, body: Function, variables: list[Fact]) -> list[Fact]:
        for _ in range(MAX_LOOP_SWEEPS):
            widened = [self.join(list(pair)) for pair in zip(variables, self._results(body, variables), strict=True)]
            if widened == variables:
                return variables
            variables = widened
        return [UNKNOWN] * len(variables)


def _within(fact: Fact, symbols: set[Symbol]) -> Fact:
    def forget(row: tuple[Dim, ...] | None) -> tuple[Dim, ...] | None:
        return row and tuple([None if isinstance(dim, Symbol) and dim not in symbols else dim for dim in row])

    return Fact(*map(forget, fact))
