"""Ops that combine rows into the places that indices or segment ids name."""

import math
from functools import partial

import numpy as np

from grappler.ops.accumulation import (
    ACCUMULATED,
    multiplies_exactly,
    require_safe_product,
    require_safe_sum,
    sums_exactly,
)
from grappler.ops.dims import chain, dims_from
from grappler.ops.elements import as_shape, as_size
from grappler.ops.facts import UNKNOWN, Attrs, Fact
from grappler.ops.operands import (
    INDICES,
    REALS,
    WIDE_FLOATS,
    is_integral,
    is_negative_zero,
    read_integer,
    read_sizes,
    require,
    require_in_range,
    require_same_dtype,
)
from grappler.ops.table import ELEMENT_BY_ELEMENT, evaluator, never, shape_rule, shaped_like_input
from grappler.schema.dtypes import BOOL, Array

_MAX_GAP_ELEMENTS = 1 << 20  # no shape rule can predict how many sorted segments are empty

_combiner = partial(evaluator, computes=True, slowness=ELEMENT_BY_ELEMENT)

shaped_like_input(0, "TensorScatterAdd TensorScatterMax TensorScatterMin TensorScatterSub TensorScatterUpdate")


@shape_rule("ScatterNd")
def scatter_nd(attrs: Attrs, indices: Fact, updates: Fact, shape: Fact) -> Fact:
    return Fact(as_shape(shape))


@shape_rule("""
    SegmentMax SegmentMean SegmentMin SegmentProd SegmentSum SparseSegmentMean SparseSegmentSqrtN SparseSegmentSum
""")
def sorted_segments(attrs: Attrs, data: Fact, *ids: Fact) -> Fact:
    return Fact(chain((None,), dims_from(data.shape, 1)))


@shape_rule("""
    SparseSegmentMeanGrad SparseSegmentMeanWithNumSegments SparseSegmentSqrtNGrad SparseSegmentSqrtNWithNumSegments
    SparseSegmentSumGrad SparseSegmentSumWithNumSegments
""")
def counted_segments(attrs: Attrs, data: Fact, indices: Fact, ids: Fact, n_rows: Fact) -> Fact:
    return Fact(chain((as_size(n_rows),), dims_from(data.shape, 1)))


@shape_rule("UnsortedSegmentMax UnsortedSegmentMin UnsortedSegmentProd UnsortedSegmentSum")
def unsorted_segments(attrs: Attrs, data: Fact, ids: Fact, n_segments: Fact) -> Fact:
    if ids.shape is None:
        return UNKNOWN
    return Fact(chain((as_size(n_segments),), dims_from(data.shape, len(ids.shape))))


def _combined(function: np.ufunc, start: Array, places: Array, rows: Array) -> Array:
    """`start`, with each row combined into its place, provided that their order moves no more than the last bits."""
    if is_integral(rows):
        result = start.copy()
    else:
        require(np.isfinite(rows).all() and not np.isnan(start).any())
        require(not is_negative_zero(rows).any() and not is_negative_zero(start).any())
        result = start.astype(np.float64)
        if function is np.multiply:
            require_safe_product(rows, 0)
        elif function in (np.add, np.subtract):
            require_safe_sum(np.concatenate([np.abs(start).max(0, keepdims=True, initial=0), rows]), 0)
    function.at(result, places, rows.astype(result.dtype))
    return result.astype(start.dtype)


def _as_rows(tensor: Array, indices: Array, updates: Array) -> tuple[Array, Array, Array]:
    """The tensor with one axis for all that the indices address, their places along it, and the row for each."""
    require_same_dtype(tensor, updates)
    depth = indices.shape[-1]
    require(indices.ndim > 1 and indices.itemsize >= 4 and 0 < depth <= tensor.ndim and tensor.size)
    require(updates.shape == indices.shape[:-1] + tensor.shape[depth:])
    coordinates = tuple(indices.reshape(-1, depth).T)
    for along_axis, size in zip(coordinates, tensor.shape, strict=False):
        require_in_range(along_axis, size)
    width = math.prod(tensor.shape[depth:])
    return (
        tensor.reshape(-1, width),
        np.ravel_multi_index(coordinates, tensor.shape[:depth]),
        updates.reshape(-1, width),
    )


def _are_distinct(indices: Array) -> bool:
    n_places = math.prod(indices.shape[:-1])
    return not indices.size or len(np.unique(indices.reshape(n_places, -1), axis=0)) == n_places


def _scatter(function: np.ufunc, attrs: Attrs, tensor: Array, indices: Array, updates: Array) -> Array:
    return _combined(function, *_as_rows(tensor, indices, updates)).reshape(tensor.shape)


def _scatters_exactly(tensor: Array, indices: Array, updates: Array) -> bool:
    return _are_distinct(indices) or sums_exactly(np.append(tensor, updates))


_combiner("TensorScatterAdd", ACCUMULATED, exact_if=_scatters_exactly)(partial(_scatter, np.add))
_combiner("TensorScatterSub", ACCUMULATED, exact_if=_scatters_exactly)(partial(_scatter, np.subtract))
_combiner("TensorScatterMax", REALS)(partial(_scatter, np.maximum))
_combiner("TensorScatterMin", REALS)(partial(_scatter, np.minimum))


@_combiner("ScatterNd", ACCUMULATED, operand=1, exact_if=lambda at, rows, _: _are_distinct(at) or sums_exactly(rows))
def compute_scatter_nd(attrs: Attrs, indices: Array, updates: Array, shape: Array) -> Array:
    return _scatter(np.add, attrs, np.zeros(read_sizes(shape), updates.dtype), indices, updates)


@evaluator("TensorScatterUpdate", REALS | {BOOL}, slowness=ELEMENT_BY_ELEMENT)
def compute_scatter_update(attrs: Attrs, tensor: Array, indices: Array, updates: Array) -> Array:
    result, places, rows = _as_rows(tensor.copy(), indices, updates)
    require(_are_distinct(indices))  # or the winner depends on the threads
    result[places] = rows
    return result.reshape(tensor.shape)


def _segments(function: np.ufunc, data: Array, ids: Array, n_segments: int) -> Array:
    """Rows with a negative id are left out. The maximum of no rows is the least finite number."""
    require(ids.dtype.kind == "i" and data.shape[: ids.ndim] == ids.shape and (ids < n_segments).all())
    neutral = function.identity
    if neutral is None:
        limits = np.iinfo(data.dtype) if is_integral(data) else np.finfo(data.dtype)
        neutral = limits.min if function is np.maximum else limits.max
    start = np.full((n_segments, *data.shape[ids.ndim :]), neutral, data.dtype)
    return _combined(function, start, ids[ids >= 0], data[ids >= 0])


def _unsorted(function: np.ufunc, attrs: Attrs, data: Array, ids: Array, n_segments: Array) -> Array:
    return _segments(function, data, ids, read_integer(n_segments))


def _sorted(function: np.ufunc, attrs: Attrs, data: Array, ids: Array) -> Array:
    """Here the maximum of no rows is 0."""
    n_segments = max(in_order := read_sizes(ids), default=-1) + 1
    require(data.size and in_order == sorted(in_order))
    require((n_segments - len(ids)) * math.prod(data.shape[1:]) <= _MAX_GAP_ELEMENTS)
    result = _segments(function, data, ids, n_segments)
    result[np.bincount(ids) == 0] = function.identity or 0
    return result


for _name, _function, _dtypes, _exact_if in (
    ("Sum", np.add, ACCUMULATED, sums_exactly),
    ("Prod", np.multiply, ACCUMULATED, multiplies_exactly),
    ("Max", np.maximum, INDICES | WIDE_FLOATS, None),
    ("Min", np.minimum, INDICES | WIDE_FLOATS, None),
):
    _combiner(f"Segment{_name}", _dtypes, exact_if=_exact_if)(partial(_sorted, _function))
    _combiner(f"UnsortedSegment{_name}", _dtypes, exact_if=_exact_if)(partial(_unsorted, _function))


@_combiner("SegmentMean", WIDE_FLOATS, exact_if=never)
def compute_segment_mean(attrs: Attrs, data: Array, ids: Array) -> Array:
    sums = _sorted(np.add, attrs, data, ids)
    return (sums.T / np.maximum(np.bincount(ids), 1).astype(data.dtype)).T
