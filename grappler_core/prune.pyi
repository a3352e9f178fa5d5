from collections.abc import Iterable

import numpy as np
from numpy.typing import NDArray

from grappler_core.graph import Graph

UNREACHED: int
NEEDED: int
BYPASSED: int
IS_PRESERVED: int
IS_PINNED: int
HAS_CONTROL_INPUT: int
HAS_CONTROL_CONSUMER: int
FOLLOWS_SWITCH: int
FEEDS_MERGE: int
ADDS_EDGES: int
CROSSES_DEVICES: int
READS_REFERENCE: int
TOUCHES_CALL: int

def close_fanin(
    graph: Graph, partners: dict[int, int] | None = None, roots: Iterable[int] | None = None
) -> NDArray[np.uint8]: ...
def find_idle_ports(graph: Graph, verdicts: NDArray[np.uint8]) -> dict[int, list[int]]: ...
def select_trivial(graph: Graph, verdicts: NDArray[np.uint8]) -> None: ...
def forward_inputs(graph: Graph, verdicts: NDArray[np.uint8]) -> Graph: ...
