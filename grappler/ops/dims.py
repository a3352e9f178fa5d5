"""Reasoning about partly known shapes. What cannot hold in any run raises NotModelled."""

from collections.abc import Iterable
from functools import reduce
from typing import TypeAlias, cast

from grappler.ops.derived_sizes import broadcast_of
from grappler.ops.facts import Dim, NotModelled, Shape

Dims: TypeAlias = tuple[Dim, ...]  # a Shape of known rank

MAX_RANK = 254  # TensorFlow's own limit
MAX_SIZE = 2**63 - 1


def is_known(shape: Shape) -> bool:
    """Whether the rank and every dimension is a number."""
    return n_elements(shape) is not None


def n_elements(shape: Shape) -> int | None:
    """The number of elements, if the shape is fully known."""
    if shape is None:
        return None
    count = 1
    for dim in shape:
        if not isinstance(dim, int):
            return None
        count *= dim
    return count


def numbers(shape: Shape) -> tuple[int, ...]:
    """A shape that the caller knows to be fully known, as that of a tensor with elements is."""
    return cast("tuple[int, ...]", shape)


def same_shape(a: Shape, b: Shape) -> bool:
    """Whether the two are equal in every run."""
    return a is not None and a == b and None not in a


def broadcast(a: Shape, b: Shape) -> Shape:
    """The shape of an elementwise result."""
    if a is None or b is None:
        return None
    if not b or a == b:
        return a
    if len(a) < len(b):
        a, b = b, a
    n_leading = len(a) - len(b)
    return a[:n_leading] + tuple(map(_broadcast_dim, a[n_leading:], b))


def _broadcast_dim(a: Dim, b: Dim) -> Dim:
    if a == b or b == 1:
        return a
    if a == 1:
        return b
    if isinstance(a, int) or isinstance(b, int):
        return merge_dim(a, b)
    return None if a is None or b is None else broadcast_of(a, b)  # either may be the 1 that gives way


def merge_dim(a: Dim, b: Dim) -> Dim:
    """The better known of two sizes that the kernel checks to be equal."""
    if isinstance(b, int):
        if isinstance(a, int) and a != b:
            raise NotModelled(f"sizes {a} and {b} differ")
        return b
    return b if a is None else a


def merge(a: Shape, b: Shape) -> Shape:
    """All that is known of two shapes that the kernel checks to be equal."""
    if a is None:
        return b
    if b is None or a == b:
        return a
    return tuple(map(merge_dim, a, with_rank(b, len(a))))


def merge_all(shapes: Iterable[Shape]) -> Shape:
    return reduce(merge, shapes, None)


def with_rank(shape: Shape, rank: int) -> Dims:
    """A shape that the kernel checks to have this rank."""
    if shape is None and 0 <= rank <= MAX_RANK:
        return (None,) * rank
    if shape is None or len(shape) != rank:
        raise NotModelled(f"rank is not {rank}")
    return shape


def chain(*parts: Shape) -> Shape:
    """The dimensions of each part, one after another."""
    dims: Dims = ()
    for part in parts:
        if part is None:
            return None
        dims += part
    if len(dims) > MAX_RANK:
        raise NotModelled("too many dimensions")
    return dims


def dims_from(shape: Shape, start: int) -> Shape:
    return None if shape is None else shape[start:]


def dims_before(shape: Shape, stop: int) -> Shape:
    return None if shape is None else shape[:stop]


def dim_at(shape: Shape, axis: int) -> Dim:
    return None if shape is None else shape[axis]


def with_dim(shape: Dims, axis: int, dim: Dim) -> Dims:
    """The shape with another size at a non-negative axis."""
    return (*shape[:axis], dim, *shape[axis + 1 :])


def without_dim(shape: Dims, axis: int) -> Dims:
    return shape[:axis] + shape[axis + 1 :]


def positive_axis(axis: int, rank: int) -> int:
    if not -rank <= axis < rank:
        raise NotModelled(f"axis {axis} is out of range for rank {rank}")
    return axis % rank


def as_dim(value: Dim) -> Dim:
    """A value that is used as a size."""
    if isinstance(value, int) and not 0 <= value <= MAX_SIZE:
        raise NotModelled(f"{value} is not a size")
    return value


def plus(a: Dim, b: Dim) -> Dim:
    if isinstance(a, int) and isinstance(b, int):
        return a + b
    return a if b == 0 else b if a == 0 else None


def minus(a: Dim, b: Dim) -> Dim:
    if isinstance(a, int) and isinstance(b, int):
        return a - b
    return a if b == 0 else 0 if a == b and a is not None else None


def times(a: Dim, b: Dim) -> Dim:
    if isinstance(a, int) and isinstance(b, int):
        return a * b
    return a if b == 1 else b if a == 1 else 0 if a == 0 or b == 0 else None


def quotient(a: Dim, b: Dim) -> Dim:
    """Rounded down."""
    if isinstance(a, int) and isinstance(b, int):
        return a // b
    return a if b == 1 else None


def product(dims: Iterable[Dim]) -> Dim:
    size: Dim = 1
    for dim in dims:
        size = as_dim(times(size, dim))
    return size
