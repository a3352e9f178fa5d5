"""Reading and building the small integer values that facts track."""

from collections.abc import Iterable, Sequence

from grappler.ops.dims import MAX_RANK, Dims, as_dim, n_elements, numbers
from grappler.ops.facts import MAX_TRACKED_ELEMENTS, Dim, Fact, NotModelled, Shape
from grappler.schema.dtypes import BOOL, INT32, INT64

_VALUE_RANGES = {INT32: range(-(2**31), 2**31), INT64: range(-(2**63), 2**63), BOOL: range(2)}
_MAX_ENTRIES = 2 * MAX_RANK  # paddings have two per dimension


def entries(fact: Fact) -> Dims | None:
    """The values of a small tensor, None for each unknown one; or None if even their number is unknown."""
    if fact.elements is not None:
        return fact.elements
    count = n_elements(fact.shape)
    return None if count is None or count > _MAX_ENTRIES else (None,) * count


def integers(fact: Fact) -> tuple[int, ...] | None:
    """The values, if each is a known number."""
    values = entries(fact)
    if values is None:
        return None
    known = tuple([value for value in values if isinstance(value, int)])
    return known if len(known) == len(values) else None


def scalar(fact: Fact) -> Dim:
    """The one value. Many kernels take a vector of length 1 for a scalar."""
    if fact.elements is None:
        return None
    (value,) = fact.elements
    return value


def integer(fact: Fact) -> int | None:
    value = scalar(fact)
    return value if isinstance(value, int) else None


def as_size(fact: Fact) -> Dim:
    """The size that a scalar spells."""
    return as_dim(scalar(fact))


def as_shape(fact: Fact) -> Shape:
    """The shape that a vector spells."""
    values = entries(fact)
    return None if values is None else tuple(map(as_dim, values))


def as_partial_shape(fact: Fact) -> Shape:
    """Like `as_shape`, where the scalar -1 is an unknown rank, and -1 in a vector an unknown size."""
    sizes = entries(fact) if fact.shape else None
    return None if sizes is None else tuple([None if size == -1 else as_dim(size) for size in sizes])


def fitted(value: Dim, dtype: int) -> Dim:
    """The value, or unknown where it would overflow."""
    return None if isinstance(value, int) and value not in _VALUE_RANGES[dtype] else value


def is_trackable(shape: Shape) -> bool:
    count = n_elements(shape)
    return count is not None and count <= MAX_TRACKED_ELEMENTS


def holding(shape: Shape, values: Iterable[Dim]) -> Fact:
    """A tensor of a tracked dtype. The values are read only if they are few, so they may be lazy."""
    count = n_elements(shape)
    if count is None or count > MAX_TRACKED_ELEMENTS:
        return Fact(shape)
    if count == 0:
        return Fact(shape, ())
    elements = tuple(values)
    if len(elements) != count:
        raise NotModelled(f"{len(elements)} values do not fill shape {shape}")
    return Fact(shape) if elements.count(None) == count else Fact(shape, elements)


def vector(values: Sequence[Dim]) -> Fact:
    return holding((len(values),), values)


def rearranged(x: Fact, shape: Shape) -> Fact:
    """The same values in the same order, in another shape."""
    return Fact(shape) if x.elements is None else holding(shape, x.elements)


def picked(x: Fact, shape: Shape, indices_by_axis: Iterable[Iterable[int]]) -> Fact:
    """The values of `x` at every combination of the indices, which are read only if the result is small."""
    if x.elements is None or not is_trackable(shape):
        return Fact(shape)
    if n_elements(shape) == 0:
        return Fact(shape, ())
    offsets = [0]
    for size, indices in zip(numbers(x.shape), indices_by_axis, strict=True):
        chosen = list(indices)
        if min(chosen) < 0 or max(chosen) >= size:
            raise NotModelled("index out of range")
        offsets = [offset * size + index for offset in offsets for index in chosen]
    return holding(shape, [x.elements[offset] for offset in offsets])


def picked_along(x: Fact, shape: Shape, axis: int, indices: Iterable[int]) -> Fact:
    """Like `picked`, with all of every other axis."""
    if x.elements is None:
        return Fact(shape)
    return picked(x, shape, [indices if i == axis else range(size) for i, size in enumerate(numbers(x.shape))])


def spread(x: Fact, shape: Dims) -> Dims:
    """The values of `x` broadcast to a trackable shape."""
    if x.elements is not None and x.shape == shape:
        return x.elements
    target = numbers(shape)
    unknown = (None,) * (n_elements(shape) or 0)
    if not x.elements:
        return unknown
    sizes = (1,) * (len(shape) - len(numbers(x.shape))) + numbers(x.shape)
    indices = ((i % size for i in range(n)) for size, n in zip(sizes, target, strict=True))
    return picked(Fact(sizes, x.elements), shape, indices).elements or unknown
