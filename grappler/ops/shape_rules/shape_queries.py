"""Ops that report shapes, or compute with the vectors that spell them."""

from grappler.ops.facts import SCALAR, Attrs, Dim, Fact, Shape
from grappler.ops.shape_rules.dims import Dims, broadcast, plus, positive_axis, product, same_shape, with_rank
from grappler.ops.shape_rules.elements import as_shape, entries, fitted, holding, integer, integers, vector
from grappler.ops.shape_rules.table import rule
from grappler.schema.dtypes import INT32

_SOME_VECTOR = Fact((None,))


def _spelled(shape: Shape, dtype: int) -> Fact:
    return _SOME_VECTOR if shape is None else vector([fitted(dim, dtype) for dim in shape])


@rule("Shape")
def shape_of(attrs: Attrs, x: Fact) -> Fact:
    return _spelled(x.shape, attrs["out_type"])


@rule("ShapeN")
def shapes_of(attrs: Attrs, *inputs: Fact) -> list[Fact]:
    return [shape_of(attrs, x) for x in inputs]


@rule("VariableShape")
def shape_of_variable(attrs: Attrs, handle: Fact) -> Fact:
    return _spelled(handle.content, attrs["out_type"])


@rule("Size")
def size_of(attrs: Attrs, x: Fact) -> Fact:
    return SCALAR if x.shape is None else holding((), [fitted(product(x.shape), attrs["out_type"])])


@rule("Rank")
def rank_of(attrs: Attrs, x: Fact) -> Fact:
    return SCALAR if x.shape is None else Fact((), (len(x.shape),))


@rule("BroadcastArgs")
def broadcast_args(attrs: Attrs, a: Fact, b: Fact) -> Fact:
    shape = broadcast(as_shape(a), as_shape(b))
    return _SOME_VECTOR if shape is None else vector(shape)


@rule("BroadcastGradientArgs")
def broadcast_gradient_args(attrs: Attrs, first: Fact, second: Fact) -> list[Fact]:
    """Equal shapes reduce nothing. Otherwise each operand reduces every axis where it has size 1, or none."""
    a, b = as_shape(first), as_shape(second)
    if a is None or b is None:
        return [_SOME_VECTOR, _SOME_VECTOR]
    if same_shape(a, b):
        return [vector(()), vector(())]
    rank = len(with_rank(broadcast(a, b), max(len(a), len(b))))
    surely_differ = len(a) != len(b) or any(
        isinstance(p, int) and isinstance(q, int) and p != q for p, q in zip(a, b, strict=True)
    )

    def reduced_axes(shape: Dims) -> Fact:
        if not all(isinstance(dim, int) for dim in shape):  # an unknown size may be 1
            return _SOME_VECTOR
        axes = [axis for axis, dim in enumerate((1,) * (rank - len(shape)) + shape) if dim == 1]
        return vector(axes) if surely_differ or not axes else _SOME_VECTOR

    return [reduced_axes(a), reduced_axes(b)]


@rule("InvertPermutation")
def invert_permutation(attrs: Attrs, x: Fact) -> Fact:
    permutation = None if x.elements is None else integers(x)
    if permutation is None:
        return Fact(with_rank(x.shape, 1))
    return vector([permutation.index(position) for position in range(len(permutation))])


@rule("ConcatOffset")
def concat_offset(attrs: Attrs, concat_dim: Fact, *shapes: Fact) -> list[Fact]:
    axis, first = integer(concat_dim), entries(shapes[0])
    if axis is None or first is None:
        return [Fact(with_rank(shape.shape, 1)) for shape in shapes]
    rank = len(first)
    axis = positive_axis(axis, rank)
    offset: Dim = 0
    offsets = []
    for shape in shapes:
        offsets.append(vector([offset if i == axis else 0 for i in range(rank)]))
        offset = fitted(plus(offset, with_rank(entries(shape), rank)[axis]), attrs.get("shape_type", INT32))
    return offsets
