from grappler.graph.kinds import Kind
from grappler_core.graph import Graph
from grappler_core.store import Store

def scan_graph(store: Store, data: bytes | memoryview) -> Graph: ...
def index_library(data: memoryview) -> list[tuple[str, memoryview, int]]: ...
def scan_body(
    store: Store,
    data: bytes | memoryview,
    arguments: list[tuple[str, Kind]],
    results: list[tuple[str, Kind, list[str]]],
) -> Graph: ...
