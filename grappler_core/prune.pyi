from collections.abc import Iterable
from typing import Any, TypeVar

import numpy as np
from numpy.typing import NDArray

from grappler_core.graph import Graph

_G = TypeVar("_G", bound=Graph[Any, Any])

UNREACHED: int
NEEDED: int
BYPASSED: int
IS_NAMED: int
IS_OPAQUE: int
HAS_CONTROL_INPUT: int
HAS_CONTROL_CONSUMER: int
FOLLOWS_SWITCH: int
FEEDS_MERGE: int
ADDS_EDGES: int
CROSSES_DEVICES: int
READS_REFERENCE: int
TOUCHES_CALL: int

def close_fanin(
    graph: Graph[Any, Any], partners: dict[int, int] | None = None, roots: Iterable[int] | None = None
) -> NDArray[np.uint8]: ...
def find_idle_ports(graph: Graph[Any, Any], verdicts: NDArray[np.uint8]) -> dict[int, list[int]]: ...
def select_trivial(graph: Graph[Any, Any], verdicts: NDArray[np.uint8]) -> None: ...
def forward_inputs(graph: _G, verdicts: NDArray[np.uint8]) -> _G: ...
