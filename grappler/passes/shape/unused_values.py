"""Arithmetic that is done only for its result's shape, as a masked RNN runs its first step twice to size its zeros."""

from collections import Counter
from itertools import islice

from grappler.graph.core import Edit, Tensor
from grappler.ops.dims import same_shape
from grappler.ops.groups import ADDS
from grappler.ops.traits import op_set
from grappler.rewrite.context import Context
from grappler.schema.dtypes import FLOATS
from grappler_core import ordering

MAX_NODES = 64  # before one fill, in one round
# On floats these fail for no value, so one that stays may be given other values.
_ARITHMETIC = ADDS | op_set("Sub Mul RealDiv Maximum Minimum Neg Abs Square Exp Sigmoid Tanh Relu Softsign")
AFTER_ARITHMETIC: dict[str, frozenset[str] | None] = dict.fromkeys(("ZerosLike", "OnesLike"), _ARITHMETIC)


def bypass_arithmetic_before(edit: Edit, context: Context, fill: int) -> None:
    """Each op gives way to an input that already has its shape. What stays only broadcasts."""
    sources: dict[Tensor, frozenset[Tensor]] = {}  # the tensors whose shapes broadcast to each one's
    for node in reversed(_arithmetic_only_for(edit, fill)):
        inputs = edit.inputs(node)
        for tensor in inputs:
            sources.setdefault(tensor, _own_source(edit, tensor))
        sources[node, 0] = needed = frozenset().union(*[sources[tensor] for tensor in inputs])
        for tensor in sorted(inputs):  # the earliest is likely to need the least work
            has_the_shape = sources[tensor] == needed or same_shape(edit.shape(tensor), edit.shape((node, 0)))
            if has_the_shape and not ordering.may_change_later(edit, tensor):
                ordering.forward(edit, node, tensor)
                context.trace.hits["bypass_unused_values"] += 1
                context.trace.changed(edit, node, "is bypassed: only its shape is needed", tensor[0])
                break


def _arithmetic_only_for(edit: Edit, fill: int) -> list[int]:
    """Consumers first."""
    found, n_reads = [fill] if edit.is_rewritable(fill) else [], Counter[int]()
    for reader in islice(found, MAX_NODES):  # which grows
        for node, _ in edit.inputs(reader):
            n_reads[node] += 1
            is_private = n_reads[node] == edit.n_consumers(node) and not edit.is_needed_as_node(node)
            if is_private and _is_float_arithmetic(edit, node):
                found.append(node)
    return found[1:]


def _is_float_arithmetic(edit: Edit, node: int) -> bool:
    return edit.op(node) in _ARITHMETIC and edit.is_rewritable(node) and edit.dtype((node, 0)) in FLOATS


def _own_source(edit: Edit, tensor: Tensor) -> frozenset[Tensor]:
    if edit.shape(tensor) == ():
        return frozenset()
    is_equal_part = edit.op(tensor[0]) == "Split" and edit.is_rewritable(tensor[0])
    return frozenset({(tensor[0], 0) if is_equal_part else tensor})
