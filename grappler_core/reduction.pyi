from typing import Any

import numpy as np
from numpy.typing import NDArray

from grappler_core.graph import Graph

POINTLESS: int
IMPLIED: int

def find_redundant_controls(graph: Graph[Any, Any]) -> NDArray[np.uint8]: ...
