from typing import Any

import numpy as np
from numpy.typing import NDArray

from grappler_core.catalog import Kind
from grappler_core.edit import Edit

UNTOUCHED: int
BYPASSED: int
HAS_ROLE: int
ANCHORS_BRANCH: int
GATES_MERGE: int
READS_REFERENCE: int
ADDS_EDGES: int
CROSSES_DEVICES: int

def bypass_idle_nodes(edit: Edit[Any, Any], redundant: NDArray[np.uint8], no_op: Kind) -> NDArray[np.uint8]: ...
