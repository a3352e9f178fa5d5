"""Ops that report shapes, or compute with the vectors that spell them."""

import numpy as np

from grappler.ops.dims import Dims, broadcast, numbers, plus, positive_axis, product, same_shape, with_rank
from grappler.ops.elements import as_shape, entries, fitted, holding, integer, integers, vector
from grappler.ops.facts import SCALAR, Attrs, Dim, Fact, Shape
from grappler.ops.operands import INDICES, read_integer, read_integers, read_sizes, require, require_alike
from grappler.ops.table import evaluator, shape_rule
from grappler.schema.dtypes import INT32, Array, to_numpy

_SOME_VECTOR = Fact((None,))


def _spelled(shape: Shape, dtype: int) -> Fact:
    return _SOME_VECTOR if shape is None else vector([fitted(dim, dtype) for dim in shape])


@shape_rule("Shape")
def shape_of(attrs: Attrs, x: Fact) -> Fact:
    return _spelled(x.shape, attrs["out_type"])


@shape_rule("ShapeN")
def shapes_of(attrs: Attrs, *inputs: Fact) -> list[Fact]:
    return [shape_of(attrs, x) for x in inputs]


@evaluator("Shape ShapeN")
def compute_shapes_of(attrs: Attrs, *inputs: Array) -> list[Array]:
    return [np.array(x.shape, to_numpy(attrs["out_type"])) for x in inputs]


@shape_rule("VariableShape")
def shape_of_variable(attrs: Attrs, handle: Fact) -> Fact:
    return _spelled(handle.content, attrs["out_type"])


@shape_rule("Size")
def size_of(attrs: Attrs, x: Fact) -> Fact:
    return SCALAR if x.shape is None else holding((), [fitted(product(x.shape), attrs["out_type"])])


@evaluator("Size")
def compute_size_of(attrs: Attrs, x: Array) -> Array:
    return np.array(x.size, to_numpy(attrs["out_type"]))


@shape_rule("Rank")
def rank_of(attrs: Attrs, x: Fact) -> Fact:
    return SCALAR if x.shape is None else Fact((), (len(x.shape),))


@evaluator("Rank")
def compute_rank_of(attrs: Attrs, x: Array) -> Array:
    return np.array(x.ndim, np.int32)


@shape_rule("BroadcastArgs")
def broadcast_args(attrs: Attrs, a: Fact, b: Fact) -> Fact:
    shape = broadcast(as_shape(a), as_shape(b))
    return _SOME_VECTOR if shape is None else vector(shape)


@evaluator("BroadcastArgs", INDICES)
def compute_broadcast_args(attrs: Attrs, first: Array, second: Array) -> Array:
    return np.array(broadcast(tuple(read_sizes(first)), tuple(read_sizes(second))), first.dtype)


def _axes_of_size_one(shape: Dims, rank: int) -> list[int]:
    """Once the shape is padded to this rank, as broadcasting does."""
    return [axis for axis, dim in enumerate((1,) * (rank - len(shape)) + shape) if dim == 1]


@shape_rule("BroadcastGradientArgs")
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
        axes = _axes_of_size_one(shape, rank)
        return vector(axes) if surely_differ or not axes else _SOME_VECTOR

    return [reduced_axes(a), reduced_axes(b)]


@evaluator("BroadcastGradientArgs", INDICES)
def compute_broadcast_gradient_args(attrs: Attrs, first: Array, second: Array) -> list[Array]:
    a, b = tuple(read_sizes(first)), tuple(read_sizes(second))
    rank = len(numbers(broadcast(a, b)))
    return [np.array(_axes_of_size_one(shape, rank) if a != b else [], first.dtype) for shape in (a, b)]


@shape_rule("InvertPermutation")
def invert_permutation(attrs: Attrs, x: Fact) -> Fact:
    permutation = None if x.elements is None else integers(x)
    if permutation is None:
        return Fact(with_rank(x.shape, 1))
    return vector([permutation.index(position) for position in range(len(permutation))])


@evaluator("InvertPermutation", INDICES)
def compute_invert_permutation(attrs: Attrs, x: Array) -> Array:
    require(sorted(read_integers(x)) == list(range(x.size)))
    return np.argsort(x).astype(x.dtype)


@shape_rule("ConcatOffset")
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


@evaluator("ConcatOffset", INDICES, operand=1)
def compute_concat_offset(attrs: Attrs, concat_dim: Array, *shapes: Array) -> list[Array]:
    require_alike(*shapes)
    table = np.array(shapes)
    require(table.ndim == 2)
    axis = positive_axis(read_integer(concat_dim), table.shape[1])
    offsets = np.zeros_like(table)
    offsets[1:, axis] = np.cumsum(table[:-1, axis])
    table[:, axis] = 0
    require((table == table[0]).all())
    return list(offsets)
