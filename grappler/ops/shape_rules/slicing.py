"""Ops that cut parts out of a tensor."""

from collections.abc import Callable, Iterable
from functools import reduce
from itertools import islice, repeat
from typing import Any

from grappler.ops.facts import SCALAR, UNKNOWN, Attrs, Dim, Fact
from grappler.ops.shape_rules.dims import (
    MAX_SIZE,
    Dims,
    as_dim,
    minus,
    plus,
    positive_axis,
    quotient,
    with_dim,
    with_rank,
    without_dim,
)
from grappler.ops.shape_rules.elements import as_shape, entries, holding, integer, picked, picked_along
from grappler.ops.shape_rules.table import rule, shaped_like_input

_MAX_DESCRIBED_OUTPUTS = 4096  # an attribute can claim billions

shaped_like_input(0, "TensorStridedSliceUpdate")


@rule("Slice")
def slice_(attrs: Attrs, x: Fact, begin: Fact, size: Fact) -> Fact:
    starts, sizes = as_shape(begin), entries(size)
    known = next((dims for dims in (x.shape, sizes, starts) if dims is not None), None)
    if known is None:
        return UNKNOWN
    rank = len(known)
    starts = with_rank(starts, rank)
    shape = tuple(
        as_dim(minus(dim, start) if length == -1 else length)
        for dim, start, length in zip(with_rank(x.shape, rank), starts, with_rank(sizes, rank), strict=True)
    )
    if x.elements is None:
        return Fact(shape)
    spans = [_span(start, length) for start, length in zip(starts, shape, strict=True)]
    return _sliced(x, shape, spans)


def _span(start: Dim, length: Dim) -> range | None:
    return range(start, start + length) if isinstance(start, int) and isinstance(length, int) else None


def _sliced(x: Fact, shape: Dims, spans: list[range | None]) -> Fact:
    known = [span for span in spans if span is not None]
    return picked(x, shape, known) if len(known) == len(spans) else Fact(shape)


@rule("StridedSlice")
def strided_slice(attrs: Attrs, x: Fact, begin: Fact, end: Fact, strides: Fact) -> Fact:
    if x.elements and len(x.shape or ()) == 1 and begin.shape == (1,) and _only_shrinks(attrs):
        index = integer(begin)  # the common case: one size taken from a shape
        return SCALAR if index is None else holding((), (x.elements[index],))
    bounds = entries(begin), entries(end), entries(strides)
    known = bounds[0] or bounds[1] or bounds[2]
    if x.shape is None or known is None:
        return UNKNOWN
    n_specs = len(known)
    starts, stops, steps = (with_rank(values, n_specs) for values in bounds)
    ellipsis_mask = attrs["ellipsis_mask"] & ((1 << n_specs) - 1) or 1 << n_specs  # implied at the end
    new_axis_mask = attrs["new_axis_mask"] & ((1 << n_specs) - 1) & ~ellipsis_mask
    n_indexed = n_specs - (ellipsis_mask < 1 << n_specs) - new_axis_mask.bit_count()
    if ellipsis_mask.bit_count() > 1 or n_indexed > len(x.shape):
        raise ValueError("too many ellipses or indices")

    shape: list[Dim] = []
    spans: list[range | None] = []  # the indices taken along each axis of the input
    for i in range(n_specs + 1):
        bit = 1 << i
        if ellipsis_mask & bit:
            skipped = x.shape[len(spans) :][: len(x.shape) - n_indexed]
            shape += skipped
            spans += [_span(0, dim) for dim in skipped]
        elif new_axis_mask & bit:
            shape.append(1)
        elif i < n_specs:
            dim, start = x.shape[len(spans)], starts[i]
            if attrs["shrink_axis_mask"] & bit:
                spans.append(_span(plus(start, dim) if isinstance(start, int) and start < 0 else start, 1))
                continue
            size, span = _stride(dim, start, stops[i], steps[i], attrs["begin_mask"] & bit, attrs["end_mask"] & bit)
            shape.append(size)
            spans.append(span)
    return Fact(tuple(shape)) if x.elements is None else _sliced(x, tuple(shape), spans)


def _only_shrinks(attrs: Attrs) -> bool:
    return bool(attrs["shrink_axis_mask"] == 1 and not attrs["ellipsis_mask"] and not attrs["new_axis_mask"])


def _stride(dim: Dim, start: Dim, stop: Dim, step: Dim, open_start: int, open_stop: int) -> tuple[Dim, range | None]:
    """The size and the indices of `[start:stop:step]`, where an open bound is left out."""
    if not isinstance(step, int):
        return None, None
    if isinstance(dim, int) and (open_start or isinstance(start, int)) and (open_stop or isinstance(stop, int)):
        bounds: list[Any] = [None if open_start else start, None if open_stop else stop]
        span = range(dim)[bounds[0] : bounds[1] : step]
        return (len(span) if dim <= MAX_SIZE else None), span
    is_whole = (step == 1 and (open_start or start == 0) and (open_stop or stop is dim)) or (
        step == -1 and open_start and open_stop
    )
    return (dim if is_whole else None), None


@rule("StridedSliceGrad")
def strided_slice_grad(attrs: Attrs, shape: Fact, *rest: Fact) -> Fact:
    return Fact(as_shape(shape))


def _n_described(attrs: Attrs, name: str) -> int:
    return min(attrs[name], _MAX_DESCRIBED_OUTPUTS)


def _split(attrs: Attrs, x: Fact, split_dim: Fact, sizes_from_total: Callable[[Dim], Iterable[Dim]]) -> list[Fact]:
    axis, n_parts = integer(split_dim), _n_described(attrs, "num_split")
    if attrs["num_split"] == 1:
        return [Fact(x.shape, x.elements)]
    if x.shape is None:
        return []
    if axis is None:
        return [Fact((None,) * len(x.shape))] * n_parts
    axis = positive_axis(axis, len(x.shape))
    parts = []
    start: Dim = 0
    for size in islice(sizes_from_total(x.shape[axis]), n_parts):
        shape, span = with_dim(x.shape, axis, size), _span(start, size)
        parts.append(Fact(shape) if span is None else picked_along(x, shape, axis, span))
        start = plus(start, size)
    return parts


@rule("Split")
def split(attrs: Attrs, split_dim: Fact, x: Fact) -> list[Fact]:
    return _split(attrs, x, split_dim, lambda total: repeat(quotient(total, attrs["num_split"])))


@rule("SplitV")
def split_v(attrs: Attrs, x: Fact, size_splits: Fact, split_dim: Fact) -> list[Fact]:
    def sizes_from_total(total: Dim) -> Iterable[Dim]:
        if size_splits.elements is None:
            return repeat(None)
        rest = reduce(minus, [size for size in size_splits.elements if size != -1], total)
        return [as_dim(rest if size == -1 else size) for size in size_splits.elements]

    return _split(attrs, x, split_dim, sizes_from_total)


@rule("Unpack")
def unpack(attrs: Attrs, x: Fact) -> list[Fact]:
    if x.shape is None:
        return []
    axis = positive_axis(attrs["axis"], len(x.shape))
    shape = without_dim(x.shape, axis)
    return [picked_along(x, shape, axis, (index,)) for index in range(_n_described(attrs, "num"))]


@rule("DynamicPartition")
def dynamic_partition(attrs: Attrs, data: Fact, partitions: Fact) -> list[Fact]:
    if data.shape is None or partitions.shape is None:
        return []
    return [Fact((None, *data.shape[len(partitions.shape) :]))] * _n_described(attrs, "num_partitions")
