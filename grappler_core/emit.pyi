from typing import Any

from grappler_core.graph import Graph

def output_suffix(graph: Graph[Any, Any], node: int, port: int) -> str: ...
def emit(
    graph: Graph[Any, Any], trailer: list[bytes | memoryview], splice_bytes: int, in_function: bool = False
) -> list[bytes | memoryview]: ...
