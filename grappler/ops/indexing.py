"""Ops that gather, group or search by index."""

import math

import numpy as np

from grappler.ops.dims import chain, dim_at, dims_before, dims_from, merge, positive_axis, with_rank
from grappler.ops.elements import as_size, integer, integers, picked_along
from grappler.ops.facts import UNKNOWN, Attrs, Fact, NotModelled, Shape
from grappler.ops.operands import (
    INDICES,
    NUMBERS,
    REALS,
    is_integral,
    is_negative_zero,
    read_integer,
    require,
    require_in_range,
    require_same_dtype,
)
from grappler.ops.table import ELEMENT_BY_ELEMENT, always_shaped, evaluator, shape_rule, shaped_like_input
from grappler.schema.dtypes import BOOL, HALF, INTEGERS, STRING, Array, to_numpy

_EXACTLY_COMPARED = INTEGERS | {STRING}  # hash sets of floats treat NaN and -0 in their own ways


shaped_like_input(1, "LowerBound UpperBound")
always_shaped([(None,), (None,)], "ListDiff")


def _gathered(params: Fact, indices: Fact, axis: int, batch_dims: int) -> Fact:
    if params.shape is None or indices.shape is None:
        return UNKNOWN
    if batch_dims < 0:
        batch_dims = positive_axis(batch_dims, len(indices.shape))
    axis = positive_axis(axis, len(params.shape))
    if batch_dims > axis:
        raise NotModelled("the axis is a batch dimension")
    shape = chain(params.shape[:axis], indices.shape[batch_dims:], params.shape[axis + 1 :])
    positions = None if params.elements is None or batch_dims else integers(indices)
    return Fact(shape) if positions is None else picked_along(params, shape, axis, positions)


@shape_rule("Gather")
def gather(attrs: Attrs, params: Fact, indices: Fact) -> Fact:
    return _gathered(params, indices, 0, 0)


def _gather(params: Array, indices: Array, axis: int, batch_dims: int) -> Array:
    axis = positive_axis(axis, params.ndim)
    require_in_range(indices, params.shape[axis])
    if batch_dims == 0:
        return params.take(indices, axis)
    if batch_dims < 0:
        batch_dims = positive_axis(batch_dims, indices.ndim)
    batch = params.shape[:batch_dims]
    require(batch_dims <= axis and indices.shape[:batch_dims] == batch)
    outer, picks, inner = params.shape[batch_dims:axis], indices.shape[batch_dims:], params.shape[axis + 1 :]
    table = params.reshape(math.prod(batch), math.prod(outer), params.shape[axis], math.prod(inner))
    rows = np.take_along_axis(table, indices.reshape(math.prod(batch), 1, math.prod(picks), 1), axis=2)
    return rows.reshape(batch + outer + picks + inner)


@evaluator("Gather")
def compute_gather(attrs: Attrs, params: Array, indices: Array) -> Array:
    return _gather(params, indices, 0, 0)


@shape_rule("GatherV2")
def gather_v2(attrs: Attrs, params: Fact, indices: Fact, axis: Fact) -> Fact:
    known_axis, batch_dims = integer(axis), attrs["batch_dims"]
    if known_axis is not None:
        return _gathered(params, indices, known_axis, batch_dims)
    if params.shape is None or indices.shape is None:
        return UNKNOWN
    return Fact(with_rank(None, len(params.shape) - 1 + len(indices.shape[batch_dims:])))


@evaluator("GatherV2")
def compute_gather_v2(attrs: Attrs, params: Array, indices: Array, axis: Array) -> Array:
    return _gather(params, indices, read_integer(axis), attrs["batch_dims"])


@shape_rule("ResourceGather")
def resource_gather(attrs: Attrs, handle: Fact, indices: Fact) -> Fact:
    return _gathered(Fact(handle.content), indices, max(attrs["batch_dims"], 0), attrs["batch_dims"])


def _gathered_nd(params: Shape, indices: Shape) -> Fact:
    depth = dim_at(indices, -1)
    return Fact(chain(dims_before(indices, -1), dims_from(params, depth))) if isinstance(depth, int) else UNKNOWN


@shape_rule("GatherNd")
def gather_nd(attrs: Attrs, params: Fact, indices: Fact) -> Fact:
    return _gathered_nd(params.shape, indices.shape)


@evaluator("GatherNd")
def compute_gather_nd(attrs: Attrs, params: Array, indices: Array) -> Array:
    require(0 < indices.shape[-1] <= params.ndim and params.size)
    coordinates = [indices[..., axis] for axis in range(indices.shape[-1])]
    for along_axis, size in zip(coordinates, params.shape, strict=False):
        require_in_range(along_axis, size)
    return params[tuple(coordinates)]


@shape_rule("ResourceGatherNd")
def resource_gather_nd(attrs: Attrs, handle: Fact, indices: Fact) -> Fact:
    return _gathered_nd(handle.content, indices.shape)


@shape_rule("Bincount")
def bincount(attrs: Attrs, values: Fact, size: Fact, weights: Fact) -> Fact:
    return Fact((as_size(size),))


@shape_rule("Where")
def where(attrs: Attrs, condition: Fact) -> Fact:
    return Fact((None, None if condition.shape is None else len(condition.shape)))


@evaluator("Where", NUMBERS - {HALF} | {BOOL}, computes=True)
def compute_where(attrs: Attrs, condition: Array) -> Array:
    require(0 < condition.ndim <= 5)
    return np.argwhere(condition != 0).astype(np.int64)


@shape_rule("Unique")
def unique(attrs: Attrs, x: Fact) -> list[Fact]:
    return [Fact((None,)), Fact(with_rank(x.shape, 1))]


@evaluator("Unique", _EXACTLY_COMPARED)
def compute_unique(attrs: Attrs, x: Array) -> list[Array]:
    require(x.ndim == 1)
    ids: dict[object, int] = {}
    indices = [ids.setdefault(value, len(ids)) for value in x.tolist()]
    return [np.array(list(ids), x.dtype), np.array(indices, to_numpy(attrs["out_idx"]))]


@shape_rule("UniqueWithCounts")
def unique_with_counts(attrs: Attrs, x: Fact) -> list[Fact]:
    return [*unique(attrs, x), Fact((None,))]


@shape_rule("TopKV2")
def top_k(attrs: Attrs, x: Fact, k: Fact) -> list[Fact]:
    return [Fact(chain(dims_before(x.shape, -1), (as_size(k),)))] * 2


@evaluator("TopKV2", REALS, computes=True, slowness=ELEMENT_BY_ELEMENT)
def compute_top_k(attrs: Attrs, x: Array, k: Array) -> list[Array]:
    """The first of equals comes first. Unsorted results, NaNs and zeros of both signs come in no stated order."""
    count, index_type = read_integer(k), attrs["index_type"]
    require(0 <= count <= x.shape[-1] and (attrs["sorted"] or count <= 1) and index_type in INDICES)
    require(is_integral(x) or not (np.isnan(x) | is_negative_zero(x)).any())
    indices = np.argsort(~x if is_integral(x) else -x.astype(np.float64), -1, "stable")[..., :count]
    return [np.take_along_axis(x, indices, -1), indices.astype(to_numpy(index_type))]


@shape_rule("InTopK InTopKV2")
def in_top_k(attrs: Attrs, predictions: Fact, targets: Fact, *k: Fact) -> Fact:
    return Fact(merge(targets.shape, (dim_at(predictions.shape, 0),)))


@evaluator("ListDiff", _EXACTLY_COMPARED)
def compute_list_diff(attrs: Attrs, x: Array, y: Array) -> list[Array]:
    require_same_dtype(x, y)
    require(x.ndim == y.ndim == 1)
    removed = set(y.tolist())
    kept = np.array([i for i, value in enumerate(x.tolist()) if value not in removed], to_numpy(attrs["out_idx"]))
    return [x[kept], kept]
