from collections.abc import Callable
from typing import Any

from grappler_core.edit import Edit

def find_repeated_queries(
    edit: Edit[Any, Any], nodes: list[int], whole_op: str, part_op: str, may_answer: Callable[[int], bool]
) -> list[tuple[int, int]]: ...
