"""Ops that reshape, permute, repeat or pad one tensor."""

import numpy as np

from grappler.ops.evaluators.operands import (
    MAX_BROADCAST_RANK,
    distinct_axes,
    integer,
    integers,
    positive_axis,
    require_same_dtype,
    sizes,
    zeros,
)
from grappler.ops.evaluators.table import ANY, evaluator, require
from grappler.ops.facts import Attrs
from grappler.schema.dtypes import STRING, UINT16, Array


@evaluator("Identity IdentityN PreventGradient StopGradient")
@evaluator("Snapshot", ANY - {STRING})
def identity(attrs: Attrs, *inputs: Array) -> list[Array]:
    return list(inputs)


@evaluator("Reshape")
def reshape(attrs: Attrs, x: Array, shape: Array) -> Array:
    dims = integers(shape)
    require(min(dims, default=0) >= -1)  # numpy takes any negative number for -1
    return x.reshape(dims)


@evaluator("ExpandDims")
def expand_dims(attrs: Attrs, x: Array, dim: Array) -> Array:
    axis = positive_axis(integer(dim.reshape(())), x.ndim + 1)
    return x.reshape((*x.shape[:axis], 1, *x.shape[axis:]))


@evaluator("Squeeze")
def squeeze(attrs: Attrs, x: Array) -> Array:
    return x.squeeze(tuple({positive_axis(axis, x.ndim) for axis in attrs["squeeze_dims"]}) or None)


@evaluator("Transpose")
def transpose(attrs: Attrs, x: Array, perm: Array) -> Array:
    return x.transpose(sizes(perm))


@evaluator("ReverseV2")
def reverse(attrs: Attrs, x: Array, axes: Array) -> Array:
    return np.flip(x, distinct_axes(integers(axes), x.ndim))


@evaluator("BroadcastTo")
def broadcast_to(attrs: Attrs, x: Array, shape: Array) -> Array:
    require(shape.size <= MAX_BROADCAST_RANK)
    return np.broadcast_to(x, sizes(shape))


@evaluator("Tile", ANY - {UINT16})
def tile(attrs: Attrs, x: Array, multiples: Array) -> Array:
    pairs = list(zip(sizes(multiples), x.shape, strict=True))
    interleaved = x.reshape([dim for size in x.shape for dim in (1, size)])
    repeated = np.broadcast_to(interleaved, [dim for pair in pairs for dim in pair])
    return repeated.reshape([count * size for count, size in pairs])


def _margins(x: Array, paddings: Array) -> list[list[int]]:
    require(paddings.shape == (x.ndim, 2))
    return [sizes(pair) for pair in paddings]


@evaluator("Pad PadV2")
def pad(attrs: Attrs, x: Array, paddings: Array, value: Array | None = None) -> Array:
    axes = list(zip(x.shape, _margins(x, paddings), strict=True))
    padded = zeros([before + size + after for size, (before, after) in axes], x)
    if value is not None:
        require_same_dtype(x, value)
        require(value.ndim == 0)
        padded[...] = value
    padded[tuple([slice(before, before + size) for size, (before, _) in axes])] = x[()]
    return padded


@evaluator("MirrorPad")
def mirror_pad(attrs: Attrs, x: Array, paddings: Array) -> Array:
    margins, skips_edge = _margins(x, paddings), attrs["mode"] == b"REFLECT"
    require(0 < x.ndim <= MAX_BROADCAST_RANK)
    require(all(max(pair) <= size - skips_edge for size, pair in zip(x.shape, margins, strict=True)))
    return np.pad(x, margins, "reflect" if skips_edge else "symmetric")
