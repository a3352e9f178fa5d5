"""Transposes that cancel, combine, or become the flag of a matrix product."""

from functools import partial

from grappler.passes.arithmetic.table import RULES, a, b, x, y
from grappler.rewrite.conditions import computed
from grappler.rewrite.expressions import Op
from grappler.rewrite.language import Decline, op, shared
from grappler.rewrite.rule_set import Answer
from grappler.schema.dtypes import COMPLEXES, Array


@RULES.rule(op.Transpose(op.Transpose(x, a), b))
def compose_transposes(a: Array, b: Array) -> Answer:
    if not (a.ndim == b.ndim == 1 and sorted(a) == sorted(b) == list(range(a.size))):
        return Decline("they are no permutations of one rank")
    axes = a[b]
    return x if list(axes) == sorted(axes) else op.Transpose(x, axes)


def _flip(product: Op, name: str, flag: bool, a: Array, x_dtype: int) -> Answer:
    if a.size < 2 or a.tolist() != [*range(a.size - 2), a.size - 1, a.size - 2]:
        return None
    if product != op.MatMul and x_dtype in COMPLEXES:
        return Decline("its flag would also conjugate")
    return product(x, y, **{name: not flag})


for product, (left, right) in (
    (op.MatMul, ("transpose_a", "transpose_b")),
    *((batched, ("adj_x", "adj_y")) for batched in (op.BatchMatMul, op.BatchMatMulV2, op.BatchMatMulV3)),
):
    for name, source, operands in (
        (left, x, (shared(op.Transpose(x, a)), y)),
        (right, y, (x, shared(op.Transpose(y, a)))),
    ):
        # TensorFlow transposes a constant once, as it loads it. With the flag set, each run is several times slower.
        for flag, where in ((True, ()), (False, computed(source))):
            RULES.rule(product(*operands, **{name: flag}), where=where, name="fold_transpose_into_product")(
                partial(_flip, product, name, flag)
            )
