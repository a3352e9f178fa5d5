from collections.abc import Callable
from typing import Any

from grappler_core.catalog import Kind
from grappler_core.edit import Edit
from grappler_core.graph import Graph

class Stamp:
    body: Graph[Any, Any]
    def __init__(
        self,
        body: Graph[Any, Any],
        arguments: list[tuple[int, Kind]],
        results: list[tuple[int, Kind]],
        awaited: list[int],
        no_op: Kind,
        outputs_kind: Kind,
        finish: Callable[[Stamp, Any, int], None] | None,
    ) -> None: ...
    def copy_of(self, node: int) -> int: ...

def inline_calls(edit: Edit[Any, Any], calls: list[int], stamp_for: Callable[[Any], Stamp | None]) -> int: ...
