"""Ops that fill or count out a new tensor."""

import math

import numpy as np

from grappler.ops.evaluators.operands import integer, is_integral, positive_axis, require_alike, sizes, zeros
from grappler.ops.evaluators.table import INDICES, NUMBERS, WIDE_FLOATS, evaluator, require
from grappler.ops.facts import Attrs
from grappler.schema.dtypes import BOOL, Array

# No shape rule can predict the length of a range of floats, so the caller cannot bound it.
_MAX_FLOAT_RANGE_LENGTH = 1 << 20


@evaluator("Fill", operand=1)
def fill(attrs: Attrs, dims: Array, value: Array) -> Array:
    require(value.ndim == 0)
    return np.full(sizes(dims), value, value.dtype)


@evaluator("ZerosLike")
def zeros_like(attrs: Attrs, x: Array) -> Array:
    return zeros(x.shape, x)


@evaluator("OnesLike", NUMBERS | {BOOL})
def ones_like(attrs: Attrs, x: Array) -> Array:
    return np.ones(x.shape, x.dtype)


@evaluator("Range", INDICES | WIDE_FLOATS, computes=True)
def count(attrs: Attrs, start: Array, limit: Array, delta: Array) -> Array:
    require_alike(start, limit, delta)
    first, stop, step = start.item(), limit.item(), delta.item()
    require(start.ndim == 0 and (first <= stop if step > 0 else step < 0 and first >= stop))
    if is_integral(start):
        require(abs(stop - first) + abs(step) <= np.iinfo(start.dtype).max)
        length = len(range(first, stop, step))
    else:
        length = math.ceil(abs((limit - start) / delta))
        # Releases of TensorFlow differ in which of these two they compute.
        require(length == math.ceil(abs(limit / delta - start / delta)) and length <= _MAX_FLOAT_RANGE_LENGTH)
    return start + np.arange(length, dtype=start.dtype) * delta


@evaluator("OneHot", operand=2)
def one_hot(attrs: Attrs, indices: Array, depth: Array, on: Array, off: Array) -> Array:
    require_alike(on, off)
    n_classes = integer(depth)
    require(on.ndim == 0 and n_classes >= 0 and attrs["axis"] >= -1)
    axis = positive_axis(attrs["axis"], indices.ndim + 1)
    if indices.size == 0:  # the classes alone could be too many to count out
        return zeros((*indices.shape[:axis], n_classes, *indices.shape[axis:]), on)
    return np.where(np.moveaxis(indices[..., None] == np.arange(n_classes), -1, axis), on, off)
