"""Chains of ops that change a shape and move no element."""

from grappler.passes.arithmetic.table import DROPS, RULES, USES_A_SHAPE, a, x, y, z
from grappler.rewrite.language import RESULT, Decline, any_of, op, same_shape, shared, tensors
from grappler.rewrite.rule_set import Answer
from grappler.rewrite.values import PlainShape
from grappler.schema.dtypes import Array

(axes,) = tensors("axes")
reshaped = any_of(op.Reshape(x, y), op.Squeeze(x), op.ExpandDims(x, y))

RULES.add("skip_inner_reshape", op.Reshape(shared(reshaped), z), op.Reshape(x, z))


@RULES.rule(op.Squeeze(op.ExpandDims(x, a), squeeze_dims=axes), priority=DROPS)
@RULES.rule(op.ExpandDims(op.Squeeze(x, squeeze_dims=axes), a), priority=DROPS)
def cancel_squeeze_and_expansion(a: Array, axes: tuple[int, ...]) -> Answer:
    """Whatever the shape."""
    return x if a.size == 1 and axes == (a.item(),) else None


there_and_back = any_of(op.Squeeze(reshaped), op.ExpandDims(any_of(op.Reshape(x, y), op.Squeeze(x)), z))
RULES.add("reshape_once", there_and_back, x, where=same_shape(x, RESULT), priority=USES_A_SHAPE)


@RULES.rule(any_of(op.Squeeze(reshaped), op.ExpandDims(reshaped, z)))
def reshape_once(result_shape: PlainShape) -> Answer:
    if result_shape is None:
        return None
    sizes = [-1 if size is None else size for size in result_shape]
    if sizes.count(-1) > 1 or not all(0 < abs(size) < 2**31 for size in sizes):
        return Decline("no constant describes its shape")
    return op.Reshape(x, sizes)
