"""Ops that join several tensors into one."""

import math
from collections.abc import Sequence
from functools import reduce

import numpy as np

from grappler.ops.dims import (
    chain,
    dims_from,
    merge,
    merge_all,
    n_elements,
    numbers,
    plus,
    positive_axis,
    with_dim,
    with_rank,
)
from grappler.ops.elements import entries, holding, integer, integers, is_trackable, scalar, vector
from grappler.ops.facts import UNKNOWN, Attrs, Dim, Fact, Shape
from grappler.ops.operands import read_integer, require, require_alike, require_in_range, require_same_dtype
from grappler.ops.table import evaluator, shape_rule
from grappler.schema.dtypes import Array


def _interleaved(shape: Shape, axis: int, parts: Sequence[Fact], shapes: Sequence[Shape]) -> Fact:
    """The joined tensor: for each index before the axis, one run of values from each part."""
    if all(part.elements is None for part in parts) or not is_trackable(shape):
        return Fact(shape)
    if n_elements(shape) == 0:
        return Fact(shape, ())
    n_runs = math.prod(numbers(shape)[:axis])
    values = [part.elements or (None,) * math.prod(numbers(dims)) for part, dims in zip(parts, shapes, strict=True)]
    joined: list[Dim] = []
    for run in range(n_runs):
        for part_values in values:
            length = len(part_values) // n_runs
            joined += part_values[run * length : (run + 1) * length]
    return holding(shape, joined)


@shape_rule("Pack")
def pack(attrs: Attrs, *parts: Fact) -> Fact:
    each = merge_all([part.shape for part in parts])
    if each is None:
        return UNKNOWN
    axis = positive_axis(attrs["axis"], len(each) + 1)
    if not each:  # the common case: a shape being put together
        return vector([scalar(part) for part in parts])
    return _interleaved(chain(each[:axis], (len(parts),), each[axis:]), axis, parts, [each] * len(parts))


@evaluator("Pack")
def compute_pack(attrs: Attrs, *parts: Array) -> Array:
    require_alike(*parts)
    return np.stack(parts, attrs["axis"])


def _concatenated(parts: Sequence[Fact], concat_dim: Fact) -> Fact:
    rank = next((len(part.shape) for part in parts if part.shape is not None), None)
    if rank is None:
        return UNKNOWN
    axis = integer(concat_dim)
    if axis is None:
        return Fact((None,) * rank)
    axis = positive_axis(axis, rank)
    if rank == 1 and all(part.elements for part in parts):  # the common case: shapes being joined
        return vector([value for part in parts for value in part.elements or ()])
    shapes = [with_rank(part.shape, rank) for part in parts]
    common = with_rank(merge_all([with_dim(shape, axis, None) for shape in shapes]), rank)
    sizes = [shape[axis] for shape in shapes]
    part_shapes = [with_dim(common, axis, size) for size in sizes]
    return _interleaved(with_dim(common, axis, reduce(plus, sizes)), axis, parts, part_shapes)


@shape_rule("Concat")
def concat(attrs: Attrs, axis: Fact, *parts: Fact) -> Fact:
    return _concatenated(parts, axis)


@evaluator("Concat", operand=1)
def compute_concat(attrs: Attrs, axis: Array, *parts: Array) -> Array:
    require_same_dtype(*parts)
    return np.concatenate(parts, read_integer(axis))


@shape_rule("ConcatV2")
def concat_v2(attrs: Attrs, *inputs: Fact) -> Fact:
    return _concatenated(inputs[:-1], inputs[-1])


@evaluator("ConcatV2")
def compute_concat_v2(attrs: Attrs, *inputs: Array) -> Array:
    return compute_concat(attrs, inputs[-1], *inputs[:-1])


@shape_rule("ParallelDynamicStitch")
def stitched_shape(attrs: Attrs, *inputs: Fact) -> Fact:
    indices, data = inputs[: len(inputs) // 2], inputs[len(inputs) // 2 :]
    row: Shape = None
    n_rows: int | None = 0
    for index, part in zip(indices, data, strict=True):
        if index.shape is not None:
            row = merge(row, dims_from(part.shape, len(index.shape)))
        positions = integers(index)
        n_rows = None if n_rows is None or positions is None else max(n_rows, max(positions, default=-1) + 1)
    return Fact(chain((n_rows,), row))


@shape_rule("DynamicStitch")
def dynamic_stitch(attrs: Attrs, *inputs: Fact) -> Fact:
    shape = stitched_shape(attrs, *inputs).shape
    indices, data = inputs[: len(inputs) // 2], inputs[len(inputs) // 2 :]
    if all(part.elements is None for part in data) or not is_trackable(shape) or len(numbers(shape)) != 1:
        return Fact(shape)
    by_position: dict[int, Dim] = {}
    for index, part in zip(indices, data, strict=True):
        positions = integers(index) or ()
        by_position.update(zip(positions, entries(part) or (None,) * len(positions), strict=True))
    return holding(shape, map(by_position.get, range(numbers(shape)[0])))


@evaluator("DynamicStitch", operand=-1)
def compute_dynamic_stitch(attrs: Attrs, *inputs: Array) -> Array:
    indices, data = inputs[: len(inputs) // 2], inputs[len(inputs) // 2 :]
    require_same_dtype(*data)
    row_shape = data[0].shape[indices[0].ndim :]
    require(all(part.shape == index.shape + row_shape for index, part in zip(indices, data, strict=True)))
    positions = np.concatenate([index.reshape(-1) for index in indices])
    rows = np.concatenate([part.reshape(index.size, *row_shape) for index, part in zip(indices, data, strict=True)])
    # The last row for a position wins. A position that gets none is left as uninitialized memory.
    filled, last = np.unique(positions[::-1], return_index=True)
    require_in_range(filled, len(filled))
    return rows[::-1][last]
