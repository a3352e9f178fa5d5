"""Einsum, as sums along the axes that one operand has alone, and then one product of matrices."""

import math

import numpy as np

from grappler.ops.accumulation import add_up, never_rounds
from grappler.ops.dims import broadcast, chain, merge_dim
from grappler.ops.facts import Attrs, Dim, Fact, Shape
from grappler.ops.linalg import MULTIPLIED, multiply
from grappler.ops.operands import require
from grappler.ops.table import evaluator, shape_rule
from grappler.schema.dtypes import Array

Labels = list[int]  # an axis's letter, or its negative index among those of the ellipsis


@shape_rule("Einsum")
def einsum(attrs: Attrs, *operands: Fact) -> Fact:
    inputs, output = attrs["equation"].replace(b" ", b"").split(b"->")
    sizes: dict[int, Dim] = {}
    batch: Shape = ()
    for subscripts, operand in zip(inputs.split(b","), operands, strict=True):
        before, ellipsis, after = subscripts.partition(b"...")
        if operand.shape is None:
            batch = None if ellipsis else batch
            continue
        end = len(operand.shape) - len(after)
        if ellipsis:
            batch = broadcast(batch, operand.shape[len(before) : end])
        named = operand.shape[: len(before)] + operand.shape[end:] if ellipsis else operand.shape
        for label, dim in zip(before + after, named, strict=True):
            sizes[label] = merge_dim(sizes.get(label), dim)
    before, ellipsis, after = output.partition(b"...")
    return Fact(chain(tuple(map(sizes.get, before)), batch if ellipsis else (), tuple(map(sizes.get, after))))


def _is_exact(*operands: Array) -> bool:
    return never_rounds(math.prod([max(1, np.abs(x).sum(dtype=np.float64)) for x in operands]), *operands)


@evaluator("Einsum", MULTIPLIED, computes=True, exact_if=_is_exact)
def compute_einsum(attrs: Attrs, *operands: Array) -> Array:
    inputs, output = attrs["equation"].split(b"->")
    require(len(operands) <= 2 and all(x.size for x in operands))
    einsum(attrs, *[Fact(x.shape) for x in operands])  # it refuses a letter of two sizes, which numpy may broadcast
    labels = [_labels(subscripts, x.ndim) for subscripts, x in zip(inputs.split(b","), operands, strict=True)]
    n_unnamed = -min([0, *labels[0], *labels[-1]])
    wanted = _labels(output, len(output.replace(b"...", b"")) + n_unnamed)
    require(len(set(wanted)) == len(wanted) and set(wanted) <= {*labels[0], *labels[-1]})
    if len(operands) == 1:
        return _arranged(operands[0], labels[0], wanted)

    (a, b), (of_a, of_b) = operands, labels
    batch = [label for label in wanted if label in of_a and label in of_b]
    rows, columns = ([label for label in wanted if label not in other] for other in (of_b, of_a))
    inner = sorted(set(of_a).intersection(of_b).difference(wanted))
    a, b = _arranged(a, of_a, batch + rows + inner), _arranged(b, of_b, batch + columns + inner)
    row_sizes, column_sizes = a.shape[len(batch) :][: len(rows)], b.shape[len(batch) :][: len(columns)]
    a = a.reshape(*a.shape[: len(batch)], math.prod(row_sizes), -1)
    b = b.reshape(*b.shape[: len(batch)], math.prod(column_sizes), -1)
    product = multiply(a, b, transpose_b=True)
    return _arranged(product.reshape(product.shape[:-2] + row_sizes + column_sizes), batch + rows + columns, wanted)


def _labels(subscripts: bytes, rank: int) -> Labels:
    before, ellipsis, after = subscripts.partition(b"...")
    n_unnamed = rank - len(letters := before + after)
    require((letters.isalpha() or not letters) and (n_unnamed >= 0 if ellipsis else n_unnamed == 0))
    return [*before, *range(-n_unnamed, 0), *after]


def _arranged(x: Array, labels: Labels, wanted: Labels) -> Array:
    """With just the wanted axes, in their order. A label that is given twice means the diagonal."""
    order = list(dict.fromkeys(wanted + labels))
    x = np.asarray(np.einsum(x, [order.index(label) for label in labels], list(range(len(order)))))
    return np.asarray(add_up(x, tuple(range(len(wanted), x.ndim)))) if x.ndim > len(wanted) else x
