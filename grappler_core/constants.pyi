from collections.abc import Sequence
from typing import Any, TypeVar

from grappler_core.catalog import Catalog, Kind
from grappler_core.edit import Edit
from grappler_core.graph import Graph

_K = TypeVar("_K", bound=Kind)

MAX_SMALL_BYTES: int

def encode_head(dtype: int, shape: Sequence[int], n_value_bytes: int) -> bytes: ...
def intern_constant(catalog: Catalog[_K], dtype: int, shape: Sequence[int], content: bytes) -> _K: ...
def scalar(edit: Edit[Any, Any], tensor: tuple[int, int], dtype: int) -> Any: ...
def sort_out(graph: Graph[Any, _K]) -> tuple[dict[int, int], list[_K]]: ...
