"""The shape analysis, carried through calls, If, Case and While."""

from collections.abc import Sequence

from grappler.functions.calls import first_argument
from grappler.functions.function import Function
from grappler.functions.library import Library
from grappler.graph.kinds import Kind
from grappler.graph.shapes import ShapeAnalysis
from grappler.ops.facts import UNKNOWN, Fact
from grappler.ops.traits import WHILES
from grappler_core.facts import join, within

MAX_CALL_DEPTH = 6  # deeper calls have unknown results; each level may multiply the work
MAX_LOOP_SWEEPS = 6


class ModuleShapes(ShapeAnalysis):
    def __init__(self, library: Library, producer_version: int) -> None:
        super().__init__(library.catalog, producer_version)
        self._library = library
        self._depth = 0

    def through_functions(self, kind: Kind, inputs: list[Fact]) -> Sequence[Fact]:
        functions = self._library.instances(kind)
        if not functions or self._depth == MAX_CALL_DEPTH:
            return ()
        arguments = inputs[first_argument(kind) :]
        self._depth += 1
        try:
            if kind.op in WHILES:
                return self._loop_invariants(functions[1], arguments)
            branches = [self._results(function, arguments) for function in functions]
            return list(map(join, zip(*branches, strict=True)))
        finally:
            self._depth -= 1

    def _results(self, function: Function, arguments: list[Fact]) -> list[Fact]:
        body = function.body
        assert body is not None
        # Unknown sizes among the arguments get symbols of this call's own, which must not outlive it.
        facts = self.analyze(body.graph, {node: [fact] for node, fact in zip(body.arguments, arguments, strict=True)})
        return within([facts.of(body.graph.inputs(node)[0]) for node in body.results], arguments)

    def _loop_invariants(self, body: Function, variables: list[Fact]) -> list[Fact]:
        for _ in range(MAX_LOOP_SWEEPS):
            widened = list(map(join, zip(variables, self._results(body, variables), strict=True)))
            if widened == variables:
                return variables
            variables = widened
        return [UNKNOWN] * len(variables)
