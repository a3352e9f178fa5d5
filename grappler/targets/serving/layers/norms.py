"""Layer norms with less to compute. Only their rounding changes.

All that is written here goes on to scale the centered values that it has squared. That keeps TensorFlow from taking it
for oneDNN's layer norm, which it would run with an epsilon of 0.001, whatever the graph says.
"""

from grappler.rewrite.language import Decline, any_of, constants, dtype, op, shared, tensors
from grappler.rewrite.rule_set import Answer
from grappler.rewrite.values import PlainShape
from grappler.schema.dtypes import Array
from grappler.targets.serving.layers.table import RULES, WIDE_FLOATS, x, y

axes, small, sizes = constants("axes small sizes")
epsilon, gamma, beta, no_mean, no_variance = tensors("epsilon gamma beta no_mean no_variance")

mean = shared(op.Mean(x, axes, keep_dims=True))
centered = x - mean
variance = op.Mean(op.Square(centered), axes, keep_dims=True)
scale = op.Rsqrt(variance + small)

# TensorFlow's moments take from the variance the square of the centered values' mean, which is zero but for rounding.
corrected = op.Maximum(variance - op.Square(op.Mean(centered, axes, keep_dims=True)), 0.0)
old_scale = op.Rsqrt(any_of(corrected, op.Mean(op.SquaredDifference(x, mean), axes, keep_dims=True)) + small)
factor = old_scale * gamma
for pattern, shorter in (
    (centered * old_scale, centered * scale),
    (centered * factor, centered * (scale * gamma)),
    (x * factor + (beta - mean * factor), centered * (scale * gamma) + beta),  # as tf.nn.batch_normalization has it
):
    RULES.add("shorten_layer_norm", pattern, shorter, where=dtype(x, WIDE_FLOATS))

# tf_keras makes a channel of each row, and has a batch norm in training mode normalize those.
as_channels = op.Reshape(x, sizes), 1.0, 0.0, no_mean, no_variance
by_channel = any_of(
    *(
        norm(*as_channels, is_training=True, data_format="NCHW", epsilon=epsilon)
        for norm in (op.FusedBatchNorm, op.FusedBatchNormV2, op.FusedBatchNormV3)
    )
)
FUSED_LAYER_NORM = op.Reshape(by_channel, y)


def write_out_layer_norm(sizes: Array, epsilon: float, x_shape: PlainShape) -> Answer:
    """That kernel transposes its input twice."""
    if not x_shape or sizes.shape != (4,) or (sizes[0], *sizes[2:]) != (1, x_shape[-1], 1):
        return Decline("it does not normalize just the last axis")
    deviations = x - op.Mean(x, last := [len(x_shape) - 1], keep_dims=True)
    return op.Reshape(deviations * op.Rsqrt(op.Mean(op.Square(deviations), last, keep_dims=True) + epsilon), y)
