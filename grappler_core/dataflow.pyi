from collections.abc import Callable, Collection, Mapping, Sequence
from typing import Any, Generic, TypeAlias, TypeVar

from numpy.typing import NDArray

from grappler_core.catalog import Catalog, Kind
from grappler_core.facts import Fact
from grappler_core.graph import Graph

_K = TypeVar("_K", bound=Kind)
_Infer: TypeAlias = Callable[[str, Mapping[str, Any], list[Fact]], Sequence[Fact]]

class Facts:
    def of(self, tensor: tuple[int, int]) -> Fact: ...
    def group(
        self, graph: Graph[Any, Any], nodes: NDArray[Any], ports: NDArray[Any], n_operands: int
    ) -> tuple[list[tuple[int, int]], NDArray[Any]]: ...
    def fully_known(self, graph: Graph[Any, Any], without: int) -> list[int]: ...

class Dataflow(Generic[_K]):
    def __init__(
        self, catalog: Catalog[_K], infer: _Infer, declaring_ops: Collection[str], max_elements: int
    ) -> None: ...
    def transfer(self, kind: _K, inputs: list[Fact], fed: bool) -> Sequence[Fact]: ...
    def declared(self, kind: _K, fed: bool) -> Sequence[Fact]: ...
    def through_functions(self, kind: _K, inputs: list[Fact]) -> Sequence[Fact]: ...
    def run(self, graph: Graph[Any, _K], given: dict[int, Sequence[Fact]]) -> Facts: ...
