from collections.abc import Callable
from typing import Any

from grappler_core.edit import Edit

ADD: int
SUBTRACT: int
MULTIPLY: int
DIVIDE: int

def fold_nodes(
    edit: Edit[Any, Any], nodes: list[int], operations: dict[str, int], fold: Callable[[int], bool]
) -> list[int]: ...
