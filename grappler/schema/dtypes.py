"""TensorFlow's DataType numbers, and the numpy types that hold them."""

from functools import cache
from typing import Any, TypeAlias

import numpy as np

from grappler.schema.messages import POOL

Array: TypeAlias = np.ndarray[Any, np.dtype[Any]]

INVALID, FLOAT, DOUBLE, INT32, UINT8, INT16, INT8, STRING, COMPLEX64, INT64, BOOL = range(11)
BFLOAT16, UINT16, COMPLEX128, HALF, RESOURCE, VARIANT, UINT32, UINT64 = 14, 17, 18, 19, 20, 21, 22, 23
REF_OFFSET = 100

FLOATS = frozenset({HALF, BFLOAT16, FLOAT, DOUBLE})
COMPLEXES = frozenset({COMPLEX64, COMPLEX128})
INTEGERS = frozenset({INT8, INT16, INT32, INT64, UINT8, UINT16, UINT32, UINT64})
WITHOUT_GRADIENT = INTEGERS | {BOOL, STRING}

_NUMPY_NAMES = {
    FLOAT: "float32",
    DOUBLE: "float64",
    HALF: "float16",
    BFLOAT16: "bfloat16",
    INT8: "int8",
    INT16: "int16",
    INT32: "int32",
    INT64: "int64",
    UINT8: "uint8",
    UINT16: "uint16",
    UINT32: "uint32",
    UINT64: "uint64",
    COMPLEX64: "complex64",
    COMPLEX128: "complex128",
    BOOL: "bool",
    STRING: "object",  # of bytes
}
_BY_NUMPY_NAME = {name: dtype for dtype, name in _NUMPY_NAMES.items()}


@cache
def to_numpy(dtype: int) -> np.dtype[Any] | None:
    """The numpy type, or None for one that we do not compute in (quantized, 8-bit floats, handles)."""
    if dtype == BFLOAT16:
        import ml_dtypes  # slow to import and seldom needed

        return np.dtype(ml_dtypes.bfloat16)
    return np.dtype(_NUMPY_NAMES[dtype]) if dtype in _NUMPY_NAMES else None


@cache
def from_numpy(dtype: np.dtype[Any]) -> int:
    return _BY_NUMPY_NAME[dtype.name]


def name_of(dtype: int) -> str:
    """The name that TensorFlow's Python API shows."""
    if dtype != STRING and dtype in _NUMPY_NAMES:
        return _NUMPY_NAMES[dtype]
    value = POOL.FindEnumTypeByName("tensorflow.DataType").values_by_number.get(dtype)
    return value.name.removeprefix("DT_").lower() if value else f"dtype {dtype}"
