"""Transposes that cancel, combine, or become the flag of a matrix product."""

from typing import Any

import numpy as np

from grappler.passes.arithmetic.operands import inner, type_of
from grappler.passes.arithmetic.table import RULES
from grappler.rewrite.rules import Decline, Forward, Outcome, Replace, RuleEdit
from grappler.schema import dtypes
from grappler_core import ordering

_FLAGS = {
    "MatMul": ("transpose_a", "transpose_b"),
    **dict.fromkeys(("BatchMatMul", "BatchMatMulV2", "BatchMatMulV3"), ("adj_x", "adj_y")),
}


def _permutation(edit: RuleEdit, transpose: int) -> list[int] | None:
    value = edit.constant(edit.input(transpose, 1))
    axes = value.tolist() if value is not None and value.ndim == 1 else None
    return axes if axes is not None and sorted(axes) == list(range(len(axes))) else None


@RULES.rule("Transpose", after=["Transpose"])
def compose_transposes(edit: RuleEdit, node: int) -> Outcome:
    """Transpose(Transpose(x, p), q) => Transpose(x, p[q]), or x if that moves nothing."""
    if (first := inner(edit, node, 0, {"Transpose"})) is None:
        return None
    before, after = _permutation(edit, first), _permutation(edit, node)
    if before is None or after is None or len(before) != len(after):
        return Decline("a permutation is unknown")
    source, axes = edit.input(first, 0), [before[axis] for axis in after]
    if axes == sorted(axes):
        return Forward(source, [first])
    if not edit.is_private(first):
        return Decline("the first Transpose is needed anyway")
    permutation = np.array(axes, dtypes.to_numpy(edit.attrs(node)["Tperm"]))
    return Replace(edit.kind(node), [source, ordering.add_constant(edit, "/perm", permutation, first)], [first])


@RULES.rule(*_FLAGS, after=["Transpose"])
def fold_transpose_into_product(edit: RuleEdit, node: int) -> Outcome:
    """MatMul(Transpose(x), y) => MatMul(x, y, transpose_a), if just the last two axes are swapped."""
    kind, inputs = edit.kind(node), edit.inputs(node)
    for slot, flag in enumerate(_FLAGS[kind.op]):
        if (transpose := inner(edit, node, slot, {"Transpose"})) is None:
            continue
        axes = _permutation(edit, transpose)
        if axes is None or axes != [*range(len(axes) - 2), len(axes) - 1, len(axes) - 2]:
            continue
        if kind.op != "MatMul" and type_of(edit, transpose) in dtypes.COMPLEXES:
            return Decline("its flag would also conjugate")
        inputs[slot] = edit.input(transpose, 0)
        flipped: dict[str, Any] = {flag: not kind.attrs[flag]}
        return Replace(edit.catalog.modified(kind, **flipped), inputs, [transpose])
    return None
