"""Layer norms with less to compute. Only their rounding changes.

All that is written here goes on to scale the centered values that it has squared. That keeps TensorFlow from taking it
for oneDNN's layer norm, which it would run with an epsilon of 0.001, whatever the graph says.
"""

from grappler.rewrite.language import any_of, constants, dtype, op, shared, tensors
from grappler.targets.serving.layers.table import RULES, WIDE_FLOATS, x

axes, small = constants("axes small")
gamma, beta = tensors("gamma beta")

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
