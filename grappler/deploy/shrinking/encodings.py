"""A float tensor in fewer bits. Each function works through it in pieces, and allocates little but its result."""

import math
from collections.abc import Iterator
from typing import Any, NamedTuple

import numpy as np

from grappler.schema.dtypes import Array

_PIECE_ELEMENTS = 1 << 17
_MAX_INT8 = 127  # -128 is not used, so that the range is symmetric and zero stays zero


class Encoded(NamedTuple):
    """It stands for `values * scale`."""

    values: Array
    scale: Array | None  # of the weight's rank and type, with one element for each channel


def as_fp16(weight: Array) -> Encoded:
    with np.errstate(all="ignore"):
        return Encoded(weight.astype(np.float16), None)


def as_int8(weight: Array, channel_axes: tuple[int, ...]) -> Encoded:
    others = tuple([axis for axis in range(weight.ndim) if axis not in channel_axes])
    values, wide = np.empty(weight.shape, np.int8), np.promote_types(weight.dtype, np.float32)
    smallest = np.finfo(np.float16 if weight.dtype == np.float16 else wide).tiny  # bfloat16 has float32's range
    with np.errstate(all="ignore"):
        scale = np.maximum(weight.max(others, keepdims=True), -weight.min(others, keepdims=True)) / _MAX_INT8
        scale = np.maximum(scale, smallest).astype(weight.dtype)  # TensorFlow takes a subnormal number for zero
        for piece, scales, rounded in _pieces(weight, scale, written=values):
            rounded[...] = np.rint(piece.astype(wide, copy=False) / scales).clip(-_MAX_INT8, _MAX_INT8)
    return Encoded(values, scale)


def errors_of(weight: Array, encoded: Encoded) -> tuple[float, float]:
    """The norm of the error over that of the weight, and the largest error. Not finite if either side is not."""
    scale = np.ones((), weight.dtype) if encoded.scale is None else encoded.scale
    error_squares = weight_squares = largest = 0.0
    with np.errstate(all="ignore"):
        for piece, values, scales in _pieces(weight, encoded.values, scale):
            exact = piece.astype(np.float64)
            error = np.abs(values.astype(weight.dtype) * scales - exact)
            error_squares += float(np.square(error).sum())
            weight_squares += float(np.square(exact).sum())
            largest = max(largest, float(error.max()))
    return math.sqrt(error_squares / weight_squares) if weight_squares else 0.0, largest


def _pieces(*arrays: Array, written: Array | None = None) -> Iterator[Any]:
    """Matching runs of elements of arrays that broadcast."""
    operands = [*arrays, *([] if written is None else [written])]
    modes: list[Any] = [["writeonly" if operand is written else "readonly"] for operand in operands]
    with np.nditer(operands, ["external_loop", "buffered"], modes, buffersize=_PIECE_ELEMENTS) as pieces:
        yield from pieces
