"""Ops that cut parts out of a tensor."""

from itertools import accumulate
from typing import Any

import numpy as np

from grappler.ops.evaluators.operands import integer, integers, positive_axis, sizes, zeros
from grappler.ops.evaluators.table import evaluator, require
from grappler.ops.facts import Attrs
from grappler.schema.dtypes import Array

_MAX_OUTPUTS = 4096  # an empty tensor splits into as many parts as an attribute claims


@evaluator("Slice")
def slice_(attrs: Attrs, x: Array, begin: Array, size: Array) -> Array:
    index: list[Any] = []
    for dim, start, length in zip(x.shape, sizes(begin), integers(size), strict=True):
        stop = dim if length == -1 else start + length
        require(start <= stop <= dim)
        index.append(slice(start, stop))
    return x[tuple(index)]


def _strided_index(attrs: Attrs, begin: Array, end: Array, strides: Array) -> tuple[Any, ...]:
    """The numpy index that the masks spell. It always has an ellipsis, so it gives a view and not a scalar."""
    require(attrs["ellipsis_mask"].bit_count() <= 1 and begin.size < 32)
    index: list[Any] = []
    for i, (start, stop, step) in enumerate(zip(integers(begin), integers(end), integers(strides), strict=True)):
        bit = 1 << i
        if attrs["ellipsis_mask"] & bit:
            index.append(...)
        elif attrs["new_axis_mask"] & bit:
            index.append(None)
        elif attrs["shrink_axis_mask"] & bit:
            require(step > 0)
            index.append(start)
        else:
            index.append(
                slice(None if attrs["begin_mask"] & bit else start, None if attrs["end_mask"] & bit else stop, step)
            )
    return tuple(index) if ... in index else (*index, ...)


@evaluator("StridedSlice")
def strided_slice(attrs: Attrs, x: Array, begin: Array, end: Array, strides: Array) -> Array:
    return x[_strided_index(attrs, begin, end, strides)]


@evaluator("StridedSliceGrad", operand=4)
def strided_slice_grad(attrs: Attrs, shape: Array, begin: Array, end: Array, strides: Array, part: Array) -> Array:
    whole = zeros(sizes(shape), part)
    window = whole[_strided_index(attrs, begin, end, strides)]
    require(window.shape == part.shape)
    window[...] = part
    return whole


def _cut(x: Array, axis: int, lengths: list[int]) -> list[Array]:
    require(min(lengths) >= 0 and sum(lengths) == x.shape[axis])
    return np.split(x, list(accumulate(lengths[:-1])), axis)


@evaluator("Split", operand=1)
def split(attrs: Attrs, split_dim: Array, x: Array) -> list[Array]:
    axis, n_parts = positive_axis(integer(split_dim), x.ndim), attrs["num_split"]
    require(0 < n_parts <= _MAX_OUTPUTS)
    return _cut(x, axis, [x.shape[axis] // n_parts] * n_parts)


@evaluator("SplitV")
def split_v(attrs: Attrs, x: Array, size_splits: Array, split_dim: Array) -> list[Array]:
    axis, lengths = positive_axis(integer(split_dim), x.ndim), integers(size_splits)
    require(len(lengths) == attrs["num_split"] and lengths.count(-1) <= min(1, len(lengths) - 1))
    rest = x.shape[axis] - sum(lengths) - 1
    return _cut(x, axis, [rest if length == -1 else length for length in lengths])


@evaluator("Unpack")
def unpack(attrs: Attrs, x: Array) -> list[Array]:
    require(x.shape[attrs["axis"]] == attrs["num"] <= _MAX_OUTPUTS)
    return list(np.moveaxis(x, attrs["axis"], 0))
