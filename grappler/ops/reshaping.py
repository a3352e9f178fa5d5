"""Ops that reshape, permute, repeat or pad one tensor."""

import math

import numpy as np

from grappler.ops.derived_sizes import scaled
from grappler.ops.dims import (
    Dims,
    as_dim,
    chain,
    is_known,
    numbers,
    plus,
    positive_axis,
    product,
    times,
    with_dim,
    with_rank,
)
from grappler.ops.elements import (
    as_shape,
    entries,
    holding,
    integer,
    integers,
    is_trackable,
    picked,
    rearranged,
    spread,
)
from grappler.ops.facts import UNKNOWN, Attrs, Dim, Fact, NotModelled, Symbol
from grappler.ops.operands import (
    ANY,
    MAX_BROADCAST_RANK,
    distinct_axes,
    read_integer,
    read_integers,
    read_sizes,
    require,
    require_same_dtype,
    zeros,
)
from grappler.ops.table import evaluator, shape_rule, shaped_like_input
from grappler.schema.dtypes import UINT16, Array

shaped_like_input(0, "Reverse ReverseSequence ReverseV2 Roll")


@shape_rule("Reshape")
def reshape(attrs: Attrs, x: Fact, shape: Fact) -> Fact:
    sizes = entries(shape)
    if sizes is None:
        return UNKNOWN
    open_axes = [axis for axis, size in enumerate(sizes) if size is None or size == -1]
    dims = tuple([None if size == -1 else as_dim(size) for size in sizes])
    if len(open_axes) == 1 and x.shape is not None:
        (axis,) = open_axes
        others = dims[:axis] + dims[axis + 1 :]
        # An unknown entry need not be -1, and beside a size 0 it can be anything.
        if sizes[axis] == -1 or is_known(others):
            dims = with_dim(dims, axis, _missing_size(x.shape, others))
    return rearranged(x, dims)


@evaluator("Reshape")
def compute_reshape(attrs: Attrs, x: Array, shape: Array) -> Array:
    dims = read_integers(shape)
    require(min(dims, default=0) >= -1)  # numpy takes any negative number for -1
    return x.reshape(dims)


def _missing_size(source: Dims, others: Dims) -> Dim:
    """What -1 stands for. When `others` hold a 0, the kernel leaves the zeros of both shapes out of the division."""
    unknown = [dim for dim in source if not isinstance(dim, int)]
    n_unknown = len(unknown)
    divisor = 1
    for dim in others:
        if isinstance(dim, int):
            divisor *= dim
        elif dim in unknown:
            unknown.remove(dim)
        else:
            return None
    dividend = product([dim for dim in source if isinstance(dim, int)])
    if not divisor or not isinstance(dividend, int):
        return None
    if dividend and n_unknown == len(unknown) == 1 and isinstance(unknown[0], Symbol):
        return scaled(unknown[0], dividend, divisor)
    if dividend % divisor:
        return None
    if len(unknown) < n_unknown and (unknown or not dividend):  # (s, t) to (s, -1) is (0, 1) when s = t = 0
        return None
    return product([dividend // divisor, *unknown])


@shape_rule("ExpandDims")
def expand_dims(attrs: Attrs, x: Fact, dim: Fact) -> Fact:
    if x.shape is None:
        return UNKNOWN
    axis, rank = integer(dim), len(x.shape) + 1
    if axis is None:
        return Fact(with_rank(None, rank))
    axis = positive_axis(axis, rank)
    return Fact(chain(x.shape[:axis], (1,), x.shape[axis:]), x.elements)


@evaluator("ExpandDims")
def compute_expand_dims(attrs: Attrs, x: Array, dim: Array) -> Array:
    axis = positive_axis(read_integer(dim.reshape(())), x.ndim + 1)
    return x.reshape((*x.shape[:axis], 1, *x.shape[axis:]))


@shape_rule("Squeeze")
def squeeze(attrs: Attrs, x: Fact) -> Fact:
    if x.shape is None:
        return UNKNOWN
    if attrs["squeeze_dims"]:
        axes = {positive_axis(axis, len(x.shape)) for axis in attrs["squeeze_dims"]}
        return rearranged(x, tuple([dim for axis, dim in enumerate(x.shape) if axis not in axes]))
    return Fact(tuple([dim for dim in x.shape if dim != 1]), x.elements) if is_known(x.shape) else UNKNOWN


@evaluator("Squeeze")
def compute_squeeze(attrs: Attrs, x: Array) -> Array:
    return x.squeeze(tuple({positive_axis(axis, x.ndim) for axis in attrs["squeeze_dims"]}) or None)


@shape_rule("Transpose ConjugateTranspose")
def transpose(attrs: Attrs, x: Fact, perm: Fact) -> Fact:
    axes = entries(perm)
    if axes is None:
        return UNKNOWN if x.shape is None else Fact((None,) * len(x.shape))
    source = with_rank(x.shape, len(axes))
    shape = tuple([source[axis] if isinstance(axis, int) else None for axis in axes])
    order = integers(perm) if x.elements else None
    if not x.elements or order is None:
        return Fact(shape)
    sizes, offsets = numbers(x.shape), [0]
    if sorted(order) != list(range(len(order))):
        raise NotModelled("not a permutation")
    for axis in order:
        stride = math.prod(sizes[axis + 1 :])
        offsets = [offset + stride * index for offset in offsets for index in range(sizes[axis])]
    return holding(shape, [x.elements[offset] for offset in offsets])


@evaluator("Transpose")
def compute_transpose(attrs: Attrs, x: Array, perm: Array) -> Array:
    return x.transpose(read_sizes(perm))


@shape_rule("BroadcastTo")
def broadcast_to(attrs: Attrs, x: Fact, target: Fact) -> Fact:
    shape = as_shape(target)
    if shape is None:
        return UNKNOWN
    return holding(shape, spread(x, shape)) if x.elements and is_trackable(shape) else Fact(shape)


@evaluator("BroadcastTo")
def compute_broadcast_to(attrs: Attrs, x: Array, shape: Array) -> Array:
    require(shape.size <= MAX_BROADCAST_RANK)
    return np.broadcast_to(x, read_sizes(shape))


@shape_rule("Tile")
def tile(attrs: Attrs, x: Fact, multiples: Fact) -> Fact:
    counts = as_shape(multiples)
    if counts is None:
        return UNKNOWN if x.shape is None else Fact((None,) * len(x.shape))
    shape = tuple(map(as_dim, map(times, with_rank(x.shape, len(counts)), counts)))
    if not x.elements or not is_known(shape):
        return Fact(shape)
    pairs = zip(numbers(x.shape), numbers(shape), strict=True)
    return picked(x, shape, ((index % size for index in range(tiled)) for size, tiled in pairs))


@evaluator("Tile", ANY - {UINT16})
def compute_tile(attrs: Attrs, x: Array, multiples: Array) -> Array:
    pairs = list(zip(read_sizes(multiples), x.shape, strict=True))
    interleaved = x.reshape([dim for size in x.shape for dim in (1, size)])
    repeated = np.broadcast_to(interleaved, [dim for pair in pairs for dim in pair])
    return repeated.reshape([count * size for count, size in pairs])


def total_margins(fact: Fact, rank: int) -> Dims:
    """The total of each (before, after) pair."""
    values = with_rank(as_shape(fact), 2 * rank)
    return tuple(map(plus, values[::2], values[1::2]))


@shape_rule("Pad PadV2 MirrorPad")
def pad(attrs: Attrs, x: Fact, paddings: Fact, *value: Fact) -> Fact:
    rank = with_rank(paddings.shape, 2)[0] if x.shape is None else len(x.shape)
    if not isinstance(rank, int):
        return UNKNOWN
    return Fact(tuple(map(plus, with_rank(x.shape, rank), total_margins(paddings, rank))))


def _read_margins(x: Array, paddings: Array) -> list[list[int]]:
    require(paddings.shape == (x.ndim, 2))
    return [read_sizes(pair) for pair in paddings]


@evaluator("Pad PadV2")
def compute_pad(attrs: Attrs, x: Array, paddings: Array, value: Array | None = None) -> Array:
    axes = list(zip(x.shape, _read_margins(x, paddings), strict=True))
    padded = zeros([before + size + after for size, (before, after) in axes], x)
    if value is not None:
        require_same_dtype(x, value)
        require(value.ndim == 0)
        padded[...] = value
    padded[tuple([slice(before, before + size) for size, (before, _) in axes])] = x[()]
    return padded


@evaluator("MirrorPad")
def compute_mirror_pad(attrs: Attrs, x: Array, paddings: Array) -> Array:
    margins, skips_edge = _read_margins(x, paddings), attrs["mode"] == b"REFLECT"
    require(0 < x.ndim <= MAX_BROADCAST_RANK)
    require(all(max(pair) <= size - skips_edge for size, pair in zip(x.shape, margins, strict=True)))
    return np.pad(x, margins, "reflect" if skips_edge else "symmetric")


@evaluator("ReverseV2")
def compute_reverse(attrs: Attrs, x: Array, axes: Array) -> Array:
    return np.flip(x, distinct_axes(read_integers(axes), x.ndim))
