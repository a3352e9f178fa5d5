from typing import Any, NamedTuple

from grappler_core.catalog import Catalog

LIST: int
STRING: int
INT: int
FLOAT: int
BOOL: int
TYPE: int
SHAPE: int
TENSOR: int
PLACEHOLDER: int
FUNC: int
LIST_OF: int

class FunctionRef(NamedTuple):
    name: str
    attrs: bytes

class TensorValue:
    dtype: int
    shape: tuple[int | None, ...] | None
    @property
    def content(self) -> memoryview | None: ...
    def numbers(self, number: int, width: int) -> bytes: ...
    def strings(self) -> list[bytes]: ...

def decode_attrs(
    catalog: Catalog[Any], kind_id: int, expected: dict[str, int], defaults: dict[str, Any]
) -> dict[str, Any] | None: ...
def decode_value(attr_value: bytes) -> Any: ...
def split_attrs(entries: bytes) -> dict[str, bytes]: ...
