"""Ops that cut parts out of a tensor."""

from collections.abc import Callable, Iterable, Sequence
from enum import Enum, auto
from functools import reduce
from itertools import accumulate, islice, repeat
from typing import Any, NamedTuple, TypeAlias

import numpy as np

from grappler.ops.dims import (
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
from grappler.ops.elements import as_shape, entries, holding, integer, picked, picked_along
from grappler.ops.facts import SCALAR, UNKNOWN, Attrs, Dim, Fact, NotModelled
from grappler.ops.operands import read_integer, read_integers, read_sizes, require, zeros
from grappler.ops.table import evaluator, shape_rule, shaped_like_input
from grappler.schema.dtypes import Array

Index: TypeAlias = tuple[int | slice | None, ...]  # as in x[0, 1:, None]

_MAX_OUTPUTS = 4096  # an attribute can claim billions, even of an empty tensor


shaped_like_input(0, "TensorStridedSliceUpdate")


@shape_rule("Slice")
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


@evaluator("Slice")
def compute_slice(attrs: Attrs, x: Array, begin: Array, size: Array) -> Array:
    index: list[Any] = []
    for dim, start, length in zip(x.shape, read_sizes(begin), read_integers(size), strict=True):
        stop = dim if length == -1 else start + length
        require(start <= stop <= dim)
        index.append(slice(start, stop))
    return x[tuple(index)]


def _span(start: Dim, length: Dim) -> range | None:
    return range(start, start + length) if isinstance(start, int) and isinstance(length, int) else None


def _sliced(x: Fact, shape: Dims, spans: list[range | None]) -> Fact:
    known = [span for span in spans if span is not None]
    return picked(x, shape, known) if len(known) == len(spans) else Fact(shape)


class _Form(Enum):
    ELLIPSIS = auto()  # x[...]
    NEW_AXIS = auto()  # x[None]
    INDEX = auto()  # x[i]
    RANGE = auto()  # x[i:j:k]


class _Subscript(NamedTuple):
    """One of the comma-separated parts of a StridedSlice."""

    form: _Form
    start: Dim = None
    stop: Dim = None
    step: Dim = None
    open_start: bool = False
    open_stop: bool = False


def _subscripts(attrs: Attrs, starts: Sequence[Dim], stops: Sequence[Dim], steps: Sequence[Dim]) -> list[_Subscript]:
    """What the masks spell. There is always one ellipsis: if none is given, it is implied at the end."""
    if attrs["ellipsis_mask"].bit_count() > 1 or len(starts) >= 32:
        raise NotModelled("too many ellipses or subscripts")
    subscripts = []
    for i, bounds in enumerate(zip(starts, stops, steps, strict=True)):
        bit = 1 << i
        if attrs["ellipsis_mask"] & bit:
            form = _Form.ELLIPSIS
        elif attrs["new_axis_mask"] & bit:
            form = _Form.NEW_AXIS
        else:
            form = _Form.INDEX if attrs["shrink_axis_mask"] & bit else _Form.RANGE
        subscripts.append(_Subscript(form, *bounds, bool(attrs["begin_mask"] & bit), bool(attrs["end_mask"] & bit)))
    if all(subscript.form is not _Form.ELLIPSIS for subscript in subscripts):
        subscripts.append(_Subscript(_Form.ELLIPSIS))
    return subscripts


def _as_slice(subscript: _Subscript) -> slice:
    _, start, stop, step, open_start, open_stop = subscript
    return slice(None if open_start else start, None if open_stop else stop, step)


@shape_rule("StridedSlice")
def strided_slice(attrs: Attrs, x: Fact, begin: Fact, end: Fact, strides: Fact) -> Fact:
    if x.elements and len(x.shape or ()) == 1 and begin.shape == (1,) and _only_shrinks(attrs):
        index = integer(begin)  # the common case: one size taken from a shape
        return SCALAR if index is None else holding((), (x.elements[index],))
    bounds = entries(begin), entries(end), entries(strides)
    known = bounds[0] or bounds[1] or bounds[2]
    if x.shape is None or known is None:
        return UNKNOWN
    subscripts = _subscripts(attrs, *[with_rank(values, len(known)) for values in bounds])
    n_skipped = len(x.shape) - sum(subscript.form in (_Form.INDEX, _Form.RANGE) for subscript in subscripts)
    if n_skipped < 0:
        raise NotModelled("too many indices")

    shape: list[Dim] = []
    spans: list[range | None] = []  # the indices taken along each axis of the input
    for subscript in subscripts:
        if subscript.form is _Form.ELLIPSIS:
            skipped = x.shape[len(spans) :][:n_skipped]
            shape += skipped
            spans += [_span(0, dim) for dim in skipped]
        elif subscript.form is _Form.NEW_AXIS:
            shape.append(1)
        elif subscript.form is _Form.INDEX:
            dim, start = x.shape[len(spans)], subscript.start
            spans.append(_span(plus(start, dim) if isinstance(start, int) and start < 0 else start, 1))
        else:
            size, span = _stride(x.shape[len(spans)], subscript)
            shape.append(size)
            spans.append(span)
    return Fact(tuple(shape)) if x.elements is None else _sliced(x, tuple(shape), spans)


def _strided_index(attrs: Attrs, begin: Array, end: Array, strides: Array) -> tuple[Any, ...]:
    """The numpy index. With its ellipsis, it gives a view and not a scalar."""
    index: list[Any] = []
    for subscript in _subscripts(attrs, read_integers(begin), read_integers(end), read_integers(strides)):
        if subscript.form is _Form.INDEX:
            require(isinstance(subscript.step, int) and subscript.step > 0)
            index.append(subscript.start)
        elif subscript.form is _Form.RANGE:
            index.append(_as_slice(subscript))
        else:
            index.append(... if subscript.form is _Form.ELLIPSIS else None)
    return tuple(index)


def python_index(attrs: Attrs, rank: int, begin: Array, end: Array, strides: Array) -> Index:
    """The subscripts of a StridedSlice, with one for each axis of its input. A whole axis is `slice(None)`."""
    require(begin.shape == end.shape == strides.shape and strides.all())
    given = _strided_index(attrs, begin, end, strides)
    n_skipped = rank - sum(isinstance(entry, int | slice) for entry in given)
    require(n_skipped >= 0)
    index = [entry for part in given for entry in ([slice(None)] * n_skipped if part is ... else [part])]
    return tuple([slice(None) if entry in (slice(None, None, 1), slice(0, None, 1)) else entry for entry in index])


def spell_index(index: Index) -> tuple[list[list[int]], dict[str, int]]:
    """The begin, end and strides of a StridedSlice, and its masks."""
    spans = [slice(entry, entry + 1) if isinstance(entry, int) else entry or slice(0, 0) for entry in index]
    bits = {
        "begin_mask": [span.start is None for span in spans],
        "end_mask": [span.stop is None for span in spans],
        "new_axis_mask": [entry is None for entry in index],
        "shrink_axis_mask": [isinstance(entry, int) for entry in index],
    }
    bounds = [
        [span.start or 0 for span in spans],
        [span.stop or 0 for span in spans],
        [span.step or 1 for span in spans],
    ]
    return bounds, {name: sum(bit << place for place, bit in enumerate(row)) for name, row in bits.items()}


@evaluator("StridedSlice")
def compute_strided_slice(attrs: Attrs, x: Array, begin: Array, end: Array, strides: Array) -> Array:
    return x[_strided_index(attrs, begin, end, strides)]


def _only_shrinks(attrs: Attrs) -> bool:
    return bool(attrs["shrink_axis_mask"] == 1 and not attrs["ellipsis_mask"] and not attrs["new_axis_mask"])


def _stride(dim: Dim, subscript: _Subscript) -> tuple[Dim, range | None]:
    """The size and the indices of a range along one axis."""
    _, start, stop, step, open_start, open_stop = subscript
    if not isinstance(step, int):
        return None, None
    if isinstance(dim, int) and (open_start or isinstance(start, int)) and (open_stop or isinstance(stop, int)):
        span = range(dim)[_as_slice(subscript)]
        return (len(span) if dim <= MAX_SIZE else None), span
    is_whole = (step == 1 and (open_start or start == 0) and (open_stop or stop == dim)) or (
        step == -1 and open_start and open_stop
    )
    return (dim if is_whole else None), None


@shape_rule("StridedSliceGrad")
def strided_slice_grad(attrs: Attrs, shape: Fact, *rest: Fact) -> Fact:
    return Fact(as_shape(shape))


@evaluator("StridedSliceGrad", operand=4)
def compute_strided_slice_grad(
    attrs: Attrs, shape: Array, begin: Array, end: Array, strides: Array, part: Array
) -> Array:
    whole = zeros(read_sizes(shape), part)
    window = whole[_strided_index(attrs, begin, end, strides)]
    require(window.shape == part.shape)
    window[...] = part
    return whole


def _n_described(attrs: Attrs, name: str) -> int:
    return min(attrs[name], _MAX_OUTPUTS)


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


@shape_rule("Split")
def split(attrs: Attrs, split_dim: Fact, x: Fact) -> list[Fact]:
    return _split(attrs, x, split_dim, lambda total: repeat(quotient(total, attrs["num_split"])))


def _cut(x: Array, axis: int, lengths: list[int]) -> list[Array]:
    require(min(lengths) >= 0 and sum(lengths) == x.shape[axis])
    return np.split(x, list(accumulate(lengths[:-1])), axis)


@evaluator("Split", operand=1)
def compute_split(attrs: Attrs, split_dim: Array, x: Array) -> list[Array]:
    axis, n_parts = positive_axis(read_integer(split_dim), x.ndim), attrs["num_split"]
    require(0 < n_parts <= _MAX_OUTPUTS)
    return _cut(x, axis, [x.shape[axis] // n_parts] * n_parts)


@shape_rule("SplitV")
def split_v(attrs: Attrs, x: Fact, size_splits: Fact, split_dim: Fact) -> list[Fact]:
    def sizes_from_total(total: Dim) -> Iterable[Dim]:
        if size_splits.elements is None:
            return repeat(None)
        rest = reduce(minus, [size for size in size_splits.elements if size != -1], total)
        return [as_dim(rest if size == -1 else size) for size in size_splits.elements]

    return _split(attrs, x, split_dim, sizes_from_total)


@evaluator("SplitV")
def compute_split_v(attrs: Attrs, x: Array, size_splits: Array, split_dim: Array) -> list[Array]:
    axis, lengths = positive_axis(read_integer(split_dim), x.ndim), read_integers(size_splits)
    require(len(lengths) == attrs["num_split"] and lengths.count(-1) <= min(1, len(lengths) - 1))
    rest = x.shape[axis] - sum(lengths) - 1
    return _cut(x, axis, [rest if length == -1 else length for length in lengths])


@shape_rule("Unpack")
def unpack(attrs: Attrs, x: Fact) -> list[Fact]:
    if x.shape is None:
        return []
    axis = positive_axis(attrs["axis"], len(x.shape))
    shape = without_dim(x.shape, axis)
    return [picked_along(x, shape, axis, (index,)) for index in range(_n_described(attrs, "num"))]


@evaluator("Unpack")
def compute_unpack(attrs: Attrs, x: Array) -> list[Array]:
    require(x.shape[attrs["axis"]] == attrs["num"] <= _MAX_OUTPUTS)
    return list(np.moveaxis(x, attrs["axis"], 0))


@shape_rule("DynamicPartition")
def dynamic_partition(attrs: Attrs, data: Fact, partitions: Fact) -> list[Fact]:
    if data.shape is None or partitions.shape is None:
        return []
    return [Fact((None, *data.shape[len(partitions.shape) :]))] * _n_described(attrs, "num_partitions")
