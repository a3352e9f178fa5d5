import numpy as np
from numpy.typing import NDArray

from grappler_core.graph import Graph

def number_values(graph: Graph, equal_kinds: dict[int, int], ordered_kinds: set[int]) -> NDArray[np.int32]: ...
def merge_nodes(graph: Graph, leaders: NDArray[np.int32]) -> Graph: ...
