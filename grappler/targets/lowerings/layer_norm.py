"""The layer norm of tf_keras, which is a batch norm in training mode, as plain arithmetic."""

from collections.abc import Callable

from grappler.rewrite.expressions import Expression
from grappler.rewrite.language import Decline, any_of, constants, op, tensors
from grappler.rewrite.rule_set import Answer
from grappler.rewrite.values import PlainShape
from grappler.schema.dtypes import Array

x, y, epsilon, no_mean, no_variance = tensors("x y epsilon no_mean no_variance")
(sizes,) = constants("sizes")

# tf_keras makes a channel of each row, and has a batch norm in training mode normalize those.
as_channels = op.Reshape(x, sizes), 1.0, 0.0, no_mean, no_variance
by_channel = any_of(
    *(
        norm(*as_channels, is_training=True, data_format="NCHW", epsilon=epsilon)
        for norm in (op.FusedBatchNorm, op.FusedBatchNormV2, op.FusedBatchNormV3)
    )
)
FUSED_LAYER_NORM = op.Reshape(by_channel, y)


def written_out(sizes: Array, epsilon: float, x_shape: PlainShape, rsqrt: Callable[[Expression], Expression]) -> Answer:
    if not x_shape or sizes.shape != (4,) or (sizes[0], *sizes[2:]) != (1, x_shape[-1], 1):
        return Decline("it does not normalize just the last axis")
    deviations = x - op.Mean(x, last := [len(x_shape) - 1], keep_dims=True)
    return op.Reshape(deviations * rsqrt(op.Mean(op.Square(deviations), last, keep_dims=True) + epsilon), y)


def write_out_layer_norm(sizes: Array, epsilon: float, x_shape: PlainShape) -> Answer:
    """The batch norm's kernel transposes its input twice."""
    return written_out(sizes, epsilon, x_shape, op.Rsqrt)
