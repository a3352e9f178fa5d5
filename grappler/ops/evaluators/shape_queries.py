"""Ops that report shapes, or compute with the vectors that spell them."""

import numpy as np

from grappler.ops.evaluators.operands import integer, integers, positive_axis, require_alike, sizes
from grappler.ops.evaluators.table import INDICES, evaluator, require
from grappler.ops.facts import Attrs
from grappler.schema.dtypes import Array, to_numpy


@evaluator("Shape ShapeN")
def shapes_of(attrs: Attrs, *inputs: Array) -> list[Array]:
    return [np.array(x.shape, to_numpy(attrs["out_type"])) for x in inputs]


@evaluator("Size")
def size_of(attrs: Attrs, x: Array) -> Array:
    return np.array(x.size, to_numpy(attrs["out_type"]))


@evaluator("Rank")
def rank_of(attrs: Attrs, x: Array) -> Array:
    return np.array(x.ndim, np.int32)


def _aligned(first: Array, second: Array) -> tuple[list[int], list[int]]:
    """Two shapes that broadcast, the shorter padded with ones."""
    a, b = sizes(first), sizes(second)
    a, b = [1] * (len(b) - len(a)) + a, [1] * (len(a) - len(b)) + b
    require(all(p == q or 1 in (p, q) for p, q in zip(a, b, strict=True)))
    return a, b


@evaluator("BroadcastArgs", INDICES)
def broadcast_args(attrs: Attrs, first: Array, second: Array) -> Array:
    return np.array([q if p == 1 else p for p, q in zip(*_aligned(first, second), strict=True)], first.dtype)


@evaluator("BroadcastGradientArgs", INDICES)
def broadcast_gradient_args(attrs: Attrs, first: Array, second: Array) -> list[Array]:
    """Equal shapes reduce nothing. Otherwise each operand reduces every axis where it has size 1, or none."""
    differ = sizes(first) != sizes(second)
    return [
        np.array([axis for axis, size in enumerate(shape) if differ and size == 1], first.dtype)
        for shape in _aligned(first, second)
    ]


@evaluator("InvertPermutation", INDICES)
def invert_permutation(attrs: Attrs, x: Array) -> Array:
    require(sorted(integers(x)) == list(range(x.size)))
    return np.argsort(x).astype(x.dtype)


@evaluator("ConcatOffset", INDICES, operand=1)
def concat_offset(attrs: Attrs, concat_dim: Array, *shapes: Array) -> list[Array]:
    require_alike(*shapes)
    table = np.array(shapes)
    require(table.ndim == 2)
    axis = positive_axis(integer(concat_dim), table.shape[1])
    offsets = np.zeros_like(table)
    offsets[1:, axis] = np.cumsum(table[:-1, axis])
    table[:, axis] = 0
    require((table == table[0]).all())
    return list(offsets)
