"""The shape analysis: a Fact for every tensor, from the rules in `ops`."""

from collections.abc import Sequence
from typing import TypeAlias

from grappler.graph.catalog import Catalog
from grappler.graph.core import Facts, Graph
from grappler.graph.kinds import Kind
from grappler.ops.facts import MAX_TRACKED_ELEMENTS, Fact, Shape
from grappler.ops.traits import INPUTS, REF_VARIABLES
from grappler_core.dataflow import Dataflow
from grappler_core.flags import REF_OUTPUT

Given: TypeAlias = dict[int, Sequence[Fact]]

LAST_PRODUCER_WITHOUT_SCALAR_PLACEHOLDERS = 21

_ASSIGN = frozenset({"Assign"})


class ShapeAnalysis(Dataflow[Kind]):
    """One for all graphs of a catalog, since what it learns of a kind holds in each."""

    def __init__(self, catalog: Catalog, producer_version: int) -> None:
        from grappler.ops.families import infer  # pruning alone never needs the families

        super().__init__(catalog, infer, INPUTS | REF_VARIABLES, MAX_TRACKED_ELEMENTS)
        self._empty_shape_is_unknown = producer_version <= LAST_PRODUCER_WITHOUT_SCALAR_PLACEHOLDERS

    def analyze(self, graph: Graph, given: Given | None = None) -> Facts:
        given = given or {}
        if graph.any_flags & REF_OUTPUT and _may_resize_variables(graph):
            given |= dict.fromkeys(graph.with_ops(REF_VARIABLES), ())
        return self.run(graph, given)

    def declared(self, kind: Kind, fed: bool) -> Sequence[Fact]:
        return () if fed and kind.op in REF_VARIABLES else (Fact(self.declared_shape(kind)),)

    def declared_shape(self, kind: Kind) -> Shape:
        shape: Shape = kind.attrs.get("shape")
        is_legacy = kind.op == "Variable" or (kind.op == "Placeholder" and self._empty_shape_is_unknown)
        return None if is_legacy and shape == () else shape


def _may_resize_variables(graph: Graph) -> bool:
    return any(not graph.kind(node).attrs.get("validate_shape") for node in graph.with_ops(_ASSIGN))
