"""Ops that gather or search by index."""

import math

import numpy as np

from grappler.ops.evaluators.operands import integer, positive_axis, require_in_range, require_same_dtype
from grappler.ops.evaluators.table import NUMBERS, evaluator, require
from grappler.ops.facts import Attrs
from grappler.schema.dtypes import BOOL, HALF, INTEGERS, STRING, Array, to_numpy

_EXACTLY_COMPARED = INTEGERS | {STRING}  # hash sets of floats treat NaN and -0 in their own ways


def _gathered(params: Array, indices: Array, axis: int, batch_dims: int) -> Array:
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
def gather(attrs: Attrs, params: Array, indices: Array) -> Array:
    return _gathered(params, indices, 0, 0)


@evaluator("GatherV2")
def gather_v2(attrs: Attrs, params: Array, indices: Array, axis: Array) -> Array:
    return _gathered(params, indices, integer(axis), attrs["batch_dims"])


@evaluator("GatherNd")
def gather_nd(attrs: Attrs, params: Array, indices: Array) -> Array:
    require(0 < indices.shape[-1] <= params.ndim and params.size)
    coordinates = [indices[..., axis] for axis in range(indices.shape[-1])]
    for along_axis, size in zip(coordinates, params.shape, strict=False):
        require_in_range(along_axis, size)
    return params[tuple(coordinates)]


@evaluator("Where", NUMBERS - {HALF} | {BOOL}, computes=True)
def where(attrs: Attrs, condition: Array) -> Array:
    require(0 < condition.ndim <= 5)
    return np.argwhere(condition != 0).astype(np.int64)


@evaluator("ListDiff", _EXACTLY_COMPARED)
def list_diff(attrs: Attrs, x: Array, y: Array) -> list[Array]:
    require_same_dtype(x, y)
    require(x.ndim == y.ndim == 1)
    removed = set(y.tolist())
    kept = np.array([i for i, value in enumerate(x.tolist()) if value not in removed], to_numpy(attrs["out_idx"]))
    return [x[kept], kept]


@evaluator("Unique", _EXACTLY_COMPARED)
def unique(attrs: Attrs, x: Array) -> list[Array]:
    require(x.ndim == 1)
    ids: dict[object, int] = {}
    indices = [ids.setdefault(value, len(ids)) for value in x.tolist()]
    return [np.array(list(ids), x.dtype), np.array(indices, to_numpy(attrs["out_idx"]))]
