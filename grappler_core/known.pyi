from collections.abc import Iterable, Mapping
from typing import Any

from grappler_core.dataflow import Facts
from grappler_core.edit import Edit
from grappler_core.facts import Fact

def replace_known(
    edit: Edit[Any, Any],
    facts: Facts,
    nodes: Iterable[int],
    dtypes: frozenset[int],
    constants: Mapping[tuple[int, Fact], Any],
) -> tuple[list[int], list[int]]: ...
