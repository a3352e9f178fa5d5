"""The layer norm of tf_keras, which is a batch norm in training mode, as plain arithmetic."""

from grappler.rewrite.expressions import Expression
from grappler.rewrite.language import Decline, RuleSet, any_of, constants, dtype, op, tensors
from grappler.rewrite.rule_set import Answer
from grappler.rewrite.runner import RulePass
from grappler.rewrite.values import PlainShape
from grappler.schema.dtypes import FLOAT, Array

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

_OTHER_AXES = Decline("it does not normalize just the last axis")


def _moments(sizes: Array, epsilon: float, x_shape: PlainShape) -> tuple[Expression, Expression] | None:
    """The deviations from the mean, and the variance with its epsilon."""
    if not x_shape or sizes.shape != (4,) or (sizes[0], *sizes[2:]) != (1, x_shape[-1], 1):
        return None
    deviations = x - op.Mean(x, last := [len(x_shape) - 1], keep_dims=True)
    return deviations, op.Mean(op.Square(deviations), last, keep_dims=True) + epsilon


def write_out_layer_norm(sizes: Array, epsilon: float, x_shape: PlainShape) -> Answer:
    """For TensorFlow, whose kernel for the batch norm transposes its input twice."""
    moments = _moments(sizes, epsilon, x_shape)
    return op.Reshape(moments[0] * op.Rsqrt(moments[1]), y) if moments else _OTHER_AXES


_RULES = RuleSet("lower_layer_norm")
LAYER_NORM = RulePass(_RULES)


@_RULES.rule(by_channel, where=dtype(x, FLOAT), exact=False)
def spell_out_layer_norm(sizes: Array, epsilon: float, x_shape: PlainShape) -> Answer:
    """For runtimes whose batch norm has no training mode."""
    moments = _moments(sizes, epsilon, x_shape)
    return op.Reshape(moments[0] / op.Sqrt(moments[1]), sizes) if moments else _OTHER_AXES
