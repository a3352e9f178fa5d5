"""Einsum, as sums, transposes and a product of matrices."""

import math
from collections.abc import Sequence
from functools import reduce
from operator import mul
from typing import NamedTuple, TypeAlias

from grappler.rewrite.expressions import Expression
from grappler.rewrite.language import Decline, RuleSet, op, tensors
from grappler.rewrite.rule_set import Answer
from grappler.rewrite.runner import RulePass
from grappler.rewrite.values import PlainShape

_Label: TypeAlias = str | int  # a letter, or the place of an axis in the ellipsis, counted from its end
_Size: TypeAlias = int | Expression  # an expression is a vector of one number


class _Operand(NamedTuple):
    tensor: Expression
    labels: list[_Label]
    sizes: dict[_Label, _Size]

    def summed_but_for(self, wanted: Sequence[_Label]) -> "_Operand":
        axes = [axis for axis, label in enumerate(self.labels) if label not in wanted]
        labels = [label for label in self.labels if label in wanted]
        return _Operand(op.Sum(self.tensor, axes), labels, self.sizes) if axes else self

    def in_order(self, labels: list[_Label]) -> Expression:
        order = [self.labels.index(label) for label in labels]
        return self.tensor if labels == self.labels else op.Transpose(self.tensor, order)

    def as_matrices(self, batch: list[_Label], rows: list[_Label], columns: list[_Label]) -> Expression:
        ordered = self.in_order([*batch, *rows, *columns])
        if len(rows) == len(columns) == 1:
            return ordered
        groups = [*([label] for label in batch), rows, columns]
        return _reshaped(ordered, [_product([self.sizes[label] for label in group]) for group in groups])


def _product(sizes: list[_Size]) -> _Size:
    known = math.prod(size for size in sizes if isinstance(size, int))
    unknown = [size for size in sizes if not isinstance(size, int)]
    return reduce(mul, unknown) * known if unknown and known else known


def _reshaped(tensor: Expression, sizes: list[_Size]) -> Expression:
    plain = [size if isinstance(size, int) else -1 for size in sizes]
    if -1 not in plain or (plain.count(-1) == 1 and 0 not in plain):
        return op.Reshape(tensor, plain or op.Shape(0))
    return op.Reshape(tensor, op.ConcatV2([[size] if isinstance(size, int) else size for size in sizes], 0))


def _size(tensor: Expression, axis: int) -> Expression:
    return op.Slice(op.Shape(tensor), [axis], [1])


def _labels(subscripts: str, n_in_ellipsis: int) -> list[_Label]:
    before, ellipsis, after = subscripts.partition("...")
    return [*before, *range(-n_in_ellipsis if ellipsis else 0, 0), *after]


def _operand(tensor: Expression, subscripts: str, shape: PlainShape) -> _Operand | None:
    labels = _labels(subscripts, len(shape or ()) - len(subscripts.replace("...", "")))
    if shape is None or not len(set(labels)) == len(labels) == len(shape):
        return None
    sizes = [_size(tensor, axis) if size is None else size for axis, size in enumerate(shape)]
    return _Operand(tensor, labels, dict(zip(labels, sizes, strict=True)))


def _multiplied(left: _Operand, right: _Operand, wanted: list[_Label]) -> _Operand:
    left, right = left.summed_but_for([*wanted, *right.labels]), right.summed_but_for([*wanted, *left.labels])
    common = [label for label in left.labels if label in right.labels]
    batch, inner = [label for label in common if label in wanted], [label for label in common if label not in wanted]
    rows, columns = ([label for label in side.labels if label not in common] for side in (left, right))
    multiply = op.BatchMatMulV2 if batch else op.MatMul
    product: Expression = multiply(left.as_matrices(batch, rows, inner), right.as_matrices(batch, inner, columns))
    if not len(rows) == len(columns) == 1:
        sizes = [left.sizes[label] for label in (*batch, *rows)] + [right.sizes[label] for label in columns]
        for axis, label in enumerate(batch):
            if isinstance(label, int) and sizes[axis] != right.sizes[label]:  # one of them may broadcast
                sizes[axis] = _size(product, axis)
        product = _reshaped(product, sizes)
    return _Operand(product, [*batch, *rows, *columns], {})


def _spelled_out(equation: bytes, *inputs: tuple[Expression, PlainShape]) -> Answer:
    given, _, result = equation.decode("latin-1").replace(" ", "").partition("->")
    found = [_operand(tensor, part, shape) for part, (tensor, shape) in zip(given.split(","), inputs, strict=False)]
    operands = [operand for operand in found if operand is not None]
    if not len(operands) == len(inputs) == given.count(",") + 1:
        return Decline("it takes a diagonal, or the rank of an input is unknown (see --shape)")
    labels = {label for operand in operands for label in operand.labels}
    broadcast = {label for label in labels if isinstance(label, int)}
    wanted = _labels(result, len(broadcast))
    if len(set(wanted)) < len(wanted) or not broadcast <= set(wanted) <= labels:
        return Decline("it makes a diagonal, or its equation is malformed")
    whole = operands[0].summed_but_for(wanted) if len(operands) == 1 else _multiplied(operands[0], operands[1], wanted)
    return whole.in_order(wanted)


_RULES = RuleSet("lower_einsum")
x, y, equation = tensors("x y equation")


@_RULES.rule(op.Einsum(x, equation=equation), name="spell_out_einsum", exact=False)
def _of_one(equation: bytes, x_shape: PlainShape) -> Answer:
    return _spelled_out(equation, (x, x_shape))


@_RULES.rule(op.Einsum(x, y, equation=equation), name="spell_out_einsum", exact=False)
def _of_two(equation: bytes, x_shape: PlainShape, y_shape: PlainShape) -> Answer:
    return _spelled_out(equation, (x, x_shape), (y, y_shape))


EINSUM = RulePass(_RULES)
