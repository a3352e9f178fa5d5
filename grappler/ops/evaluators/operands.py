"""Reading and checking the inputs of a kernel."""

from collections.abc import Sequence

import numpy as np

from grappler.ops.evaluators.table import require
from grappler.ops.facts import Attrs
from grappler.schema.dtypes import Array

MAX_BROADCAST_RANK = 5


def integer(x: Array) -> int:
    require(x.ndim == 0 and x.dtype.kind == "i" and x.itemsize >= 4)
    return int(x.item())


def integers(x: Array) -> list[int]:
    require(x.ndim == 1 and x.dtype.kind == "i" and x.itemsize >= 4)
    return x.tolist()


def sizes(x: Array) -> list[int]:
    values = integers(x)
    require(min(values, default=0) >= 0)
    return values


def positive_axis(axis: int, rank: int) -> int:
    require(-rank <= axis < rank)
    return axis % rank


def distinct_axes(axes: Sequence[int], rank: int) -> tuple[int, ...]:
    positive = tuple([positive_axis(axis, rank) for axis in axes])
    require(len(set(positive)) == len(positive))
    return positive


def require_in_range(indices: Array, size: int) -> None:
    """Out of range, a CPU kernel raises and a GPU kernel gives zeros. Negative indices do not wrap."""
    require(indices.dtype.kind == "i" and (indices.size == 0 or 0 <= indices.min() <= indices.max() < size))


def require_same_dtype(first: Array, *others: Array) -> None:
    require(all(x.dtype == first.dtype for x in others))


def require_alike(first: Array, *others: Array) -> None:
    require(all(x.dtype == first.dtype and x.shape == first.shape for x in others))


def require_broadcastable(x: Array, y: Array) -> None:
    """What TensorFlow asks beyond numpy."""
    require(x.dtype == y.dtype and (max(x.ndim, y.ndim) <= MAX_BROADCAST_RANK or x.shape == y.shape or not y.ndim))


def channel_axis(attrs: Attrs, x: Array) -> int:
    channels_first = attrs["data_format"] == b"NCHW"
    require(x.ndim >= (3 if channels_first else 2))
    return 1 if channels_first else x.ndim - 1


def zeros(shape: Sequence[int], like: Array) -> Array:
    return np.full(shape, b"", object) if like.dtype == object else np.zeros(shape, like.dtype)


def is_negative_zero(x: Array) -> Array:
    return (x == 0) & np.signbit(x)


def is_integral(x: Array) -> bool:
    return x.dtype.kind in "iub"
