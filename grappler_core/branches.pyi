from typing import Any

import numpy as np
from numpy.typing import NDArray

from grappler_core.graph import Graph

def label_branches(graph: Graph[Any, Any]) -> NDArray[np.int32]: ...
