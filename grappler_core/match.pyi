from typing import Any

from grappler_core.edit import Edit
from grappler_core.graph import Graph
from grappler_core.sieve import Outline, Sieve
from grappler_core.splice import Site

OP: int
LOAD: int
LOAD_EITHER: int
SAME: int
SAME_NODE: int
READS: int
CONSTANT: int
LITERAL: int
ARRAY: int
ATTRIBUTE: int
SAME_ATTRIBUTE: int
GUARD: int
DTYPE: int
COMPUTED: int
UNSHARED: int
NO_BROADCAST: int
RANK: int
SAME_SHAPE: int
ACCEPT: int
VISIT: int

class Pattern:
    owner: Any
    outline: Outline
    def __init__(self, owner: object, outline: Outline, port: int, steps: list[Any], n_registers: int) -> None: ...

class Matcher:
    def __init__(
        self, catalog: Any, sieve: Sieve, uniform_ops: dict[str, int], filling_ops: dict[str, int]
    ) -> None: ...
    def make_template(self, owner: Any, kinds: tuple[Any, ...], shapes: tuple[Any, ...]) -> object: ...
    def visit(self, owner: Any, edit: Edit[Any, Any], node: int) -> object: ...
    def may_match(self, graph: Graph[Any, Any]) -> bool: ...
    def run(self, edit: Edit[Any, Any], budget: int) -> list[tuple[Any, Site]]: ...
    def probe(
        self, edit: Edit[Any, Any], pattern: Pattern, node: int
    ) -> tuple[int, list[tuple[int, int]], Any] | None: ...
