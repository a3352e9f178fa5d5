from typing import Any, TypeVar

import numpy as np
from numpy.typing import NDArray

from grappler_core.graph import Graph

_G = TypeVar("_G", bound=Graph[Any, Any])

def number_values(
    graph: Graph[Any, Any], equal_kinds: dict[int, int], ordered_kinds: set[int], zones: NDArray[np.int32]
) -> NDArray[np.int32]: ...
def merge_nodes(graph: _G, leaders: NDArray[np.int32]) -> _G: ...
