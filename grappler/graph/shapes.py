"""The shape analysis: a Fact for every tensor, from the rules in `ops`."""

from collections.abc import Iterable, Sequence
from typing import TypeAlias

from grappler.graph.core import Facts, Graph
from grappler.graph.kinds import Kind
from grappler.ops.facts import UNKNOWN, Dim, Fact, Shape, Symbol
from grappler.ops.traits import INPUTS, REF_VARIABLES
from grappler.schema import dtypes
from grappler_core.dataflow import Dataflow
from grappler_core.flags import REF_OUTPUT

Given: TypeAlias = dict[int, Sequence[Fact]]

LAST_PRODUCER_WITHOUT_SCALAR_PLACEHOLDERS = 21

_ASSIGN = frozenset({"Assign"})


class ShapeAnalysis(Dataflow[Kind, Fact]):
    """One for all graphs of a catalog, since what it learns of a kind holds in each."""

    def __init__(self, producer_version: int) -> None:
        from grappler.ops.families import infer  # pruning alone never needs the families

        super().__init__(UNKNOWN)
        self._infer = infer
        self._empty_shape_is_unknown = producer_version <= LAST_PRODUCER_WITHOUT_SCALAR_PLACEHOLDERS

    def analyze(self, graph: Graph, given: Given | None = None) -> Facts:
        given = given or {}
        if graph.any_flags & REF_OUTPUT and _may_resize_variables(graph):
            given |= dict.fromkeys(graph.with_ops(REF_VARIABLES), ())
        return self.run(graph, given)

    def transfer(self, kind: Kind, inputs: list[Fact], fed: bool) -> Sequence[Fact]:
        if kind.n_inputs != len(inputs):
            return ()
        if kind.op in INPUTS or (kind.op in REF_VARIABLES and not fed):
            return (Fact(self.declared_shape(kind)),)
        if fed:
            return ()
        if kind.op == "Const":
            return (kind.fact,)
        facts = self._infer(kind.op, kind.attrs, inputs)
        return list(map(_as_numbers, facts)) if dtypes.BOOL in kind.output_types else facts

    def declared_shape(self, kind: Kind) -> Shape:
        shape: Shape = kind.attrs.get("shape")
        is_legacy = kind.op == "Variable" or (kind.op == "Placeholder" and self._empty_shape_is_unknown)
        return None if is_legacy and shape == () else shape

    def join(self, facts: list[Fact]) -> Fact:
        if not facts:
            return UNKNOWN
        shape = _agreed(fact.shape for fact in facts)
        elements = _agreed(fact.elements for fact in facts) if all(fact.shape == shape for fact in facts) else None
        if elements is not None and all(element is None for element in elements):
            elements = None
        return Fact(shape, elements, _agreed(fact.content for fact in facts))

    def is_generic(self, fact: Fact) -> bool:
        return fact.shape is not None and None in fact.shape

    def individualize(self, fact: Fact) -> Fact:
        if fact.shape is None:
            return fact
        return Fact(tuple([Symbol() if size is None else size for size in fact.shape]), fact.elements, fact.content)


def _as_numbers(fact: Fact) -> Fact:
    """Equal facts are interned as one, and True equals 1: as a size, it would then turn up in shapes."""
    return fact._replace(
        elements=fact.elements and tuple([int(e) if isinstance(e, bool) else e for e in fact.elements])
    )


def _agreed(rows: Iterable[tuple[Dim, ...] | None]) -> tuple[Dim, ...] | None:
    """The entries that all rows share, None for the others; None if they differ in length."""
    first, *others = rows
    for row in others:
        if first is None or row is None or len(row) != len(first):
            return None
        if row != first:
            first = tuple([a if a == b else None for a, b in zip(first, row, strict=True)])
    return first


def _may_resize_variables(graph: Graph) -> bool:
    return any(not graph.kind(node).attrs.get("validate_shape") for node in graph.with_ops(_ASSIGN))
