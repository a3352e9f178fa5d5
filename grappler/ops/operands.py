"""Reading and checking the inputs of an evaluator."""

from collections.abc import Sequence

import numpy as np

from grappler.ops.dims import positive_axis
from grappler.ops.facts import NotModelled
from grappler.schema.dtypes import (
    BFLOAT16,
    BOOL,
    COMPLEX64,
    COMPLEX128,
    COMPLEXES,
    DOUBLE,
    FLOAT,
    FLOATS,
    INT8,
    INT16,
    INT32,
    INT64,
    INTEGERS,
    STRING,
    Array,
    from_numpy,
)

INDICES = frozenset({INT32, INT64})
SIGNED = INDICES | {INT8, INT16}
WIDE_FLOATS = frozenset({FLOAT, DOUBLE})
REALS = INTEGERS | FLOATS
NUMBERS = REALS | COMPLEXES
ANY = NUMBERS | {BOOL, STRING}

MAX_BROADCAST_RANK = 5

# Half is absent: its kernels compute in float32, where its subnormals are normal.
_SMALLEST_NORMAL = {
    **dict.fromkeys([FLOAT, BFLOAT16, COMPLEX64], 2.0**-126),
    **dict.fromkeys([DOUBLE, COMPLEX128], 2.0**-1022),
}


def require(condition: object) -> None:
    """Declines to evaluate unless the condition holds."""
    if not condition:
        raise NotModelled("TensorFlow raises here, or its answer depends on the platform")


def read_integer(x: Array) -> int:
    require(x.ndim == 0 and x.dtype.kind == "i" and x.itemsize >= 4)
    return int(x.item())


def read_integers(x: Array) -> list[int]:
    require(x.ndim == 1 and x.dtype.kind == "i" and x.itemsize >= 4)
    return x.tolist()


def read_sizes(x: Array) -> list[int]:
    values = read_integers(x)
    require(min(values, default=0) >= 0)
    return values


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


def zeros(shape: Sequence[int], like: Array) -> Array:
    return np.full(shape, b"", object) if like.dtype == object else np.zeros(shape, like.dtype)


def is_negative_zero(x: Array) -> Array:
    return (x == 0) & np.signbit(x)


def is_integral(x: Array) -> bool:
    return x.dtype.kind in "iub"


def has_subnormals(x: Array) -> bool:
    smallest = _SMALLEST_NORMAL.get(from_numpy(x.dtype))
    if smallest is None:
        return False
    if x.dtype.kind == "c":
        return has_subnormals(x.real) or has_subnormals(x.imag)
    if x.size == 1:
        return bool(0 < abs(x.item()) < smallest)
    return bool(np.count_nonzero(x[np.abs(x) < smallest]))


def is_far_from_overflow(x: Array) -> bool:
    """True of a NaN: no rounding makes one, only an input outside the function's domain."""
    return not np.isinf(x + x).any()
