"""Constants as numpy arrays, and back."""

import math
from collections.abc import Sequence
from typing import cast

import numpy as np

from grappler.schema import dtypes
from grappler.schema.dtypes import Array
from grappler_core.attrs import TensorValue
from grappler_core.wire import header

# A constant may declare a huge shape and list a few values. A larger one than this is never expanded.
MAX_EXPANDED_BYTES = 64 << 20
MAX_PADDING_BYTES = 64 << 10  # one value fills a shape at no cost; the last of several has to be repeated
MAX_RANK = 32

# TensorProto's repeated field for each type: number, bytes on the wire (0: varint), and type there.
_VALUE_FIELDS = {
    dtypes.FLOAT: (5, 4, "float32"),
    dtypes.DOUBLE: (6, 8, "float64"),
    dtypes.COMPLEX64: (9, 4, "complex64"),
    dtypes.COMPLEX128: (12, 8, "complex128"),
    dtypes.INT64: (10, 0, "int64"),
    dtypes.BOOL: (11, 0, "int64"),
    dtypes.UINT32: (16, 0, "int64"),
    dtypes.UINT64: (17, 0, "int64"),
    **dict.fromkeys((dtypes.HALF, dtypes.BFLOAT16), (13, 0, "int64")),
    **dict.fromkeys((dtypes.INT8, dtypes.INT16, dtypes.INT32, dtypes.UINT8, dtypes.UINT16), (7, 0, "int64")),
}


def to_array(tensor: TensorValue) -> Array | None:
    """Read-only, and no copy of dense content. None for a type we do not compute in, or a malformed tensor."""
    dtype, shape = dtypes.to_numpy(tensor.dtype), cast("tuple[int, ...] | None", tensor.shape)
    if dtype is None or shape is None or None in shape or len(shape) > MAX_RANK:
        return None
    try:
        if (content := tensor.content) is not None:
            if tensor.dtype == dtypes.BOOL:
                return (np.frombuffer(content, np.uint8) != 0).reshape(shape)
            return np.frombuffer(content, dtype).reshape(shape)
        values, size = _listed_values(tensor, dtype), math.prod(shape)
        if len(values) == size:
            return values.reshape(shape)
        if len(values) > size or size * dtype.itemsize > MAX_EXPANDED_BYTES:
            return None
        if len(values) > 1:
            is_small = (size - len(values)) * dtype.itemsize <= MAX_PADDING_BYTES + values.nbytes
            return np.pad(values, (0, size - len(values)), "edge").reshape(shape) if is_small else None
        filler = values[0] if len(values) else b"" if tensor.dtype == dtypes.STRING else 0
        return np.broadcast_to(np.array(filler, dtype), shape)
    except ValueError:  # the content does not fit the shape, or holds packed strings
        return None


def _listed_values(tensor: TensorValue, dtype: np.dtype) -> Array:
    if tensor.dtype == dtypes.STRING:
        return np.array(tensor.strings(), object)
    number, width, wire_type = _VALUE_FIELDS[tensor.dtype]
    values = np.frombuffer(tensor.numbers(number, width), wire_type)
    if tensor.dtype in (dtypes.HALF, dtypes.BFLOAT16):
        return values.astype(np.uint16).view(dtype)
    return values.astype(dtype, copy=False)


def encode_field(number: int, body: bytes) -> bytes:
    """A length-delimited field."""
    return header(number, len(body)) + body


def encode_strings(strings: Sequence[bytes]) -> bytes:
    """TensorProto.string_val."""
    return b"".join([encode_field(8, string) for string in strings])
