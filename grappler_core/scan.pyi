from typing import Any, TypeVar

from grappler_core.catalog import Catalog
from grappler_core.graph import Graph

_C = TypeVar("_C", bound=Catalog[Any])

class NodeIndex:
    others: list[memoryview]
    def __init__(self, data: bytes | memoryview, in_function: bool = False) -> None: ...

def scan_graph(catalog: _C, index: NodeIndex) -> Graph[_C, Any]: ...
def scan_body(catalog: _C, index: NodeIndex, signature_nodes: list[tuple[str, Any, Any]]) -> Graph[_C, Any]: ...
