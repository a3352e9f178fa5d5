"""Dense layers in the form that TensorFlow fuses into one kernel: MatMul, BiasAdd and activation, all on a matrix.

For an input with more axes, Keras flattens it for the MatMul alone. Whether fusing pays depends on the machine, and
with oneDNN it can lose a quarter on large weights. So those are fused only if --tune finds it faster.
"""

import math
from functools import partial

from grappler.rewrite.expressions import Expression
from grappler.rewrite.language import RESULT, Decline, RuleSet, any_of, constants, dtype, op, rank, same_shape, tensors
from grappler.rewrite.rule_set import Answer
from grappler.rewrite.runner import RulePass
from grappler.rewrite.values import PlainShape
from grappler.targets.serving.layers.table import WIDE_FLOATS, x, y

NAME = "fusable_layers"
MAX_FUSED_WEIGHTS = (1 << 16) - 1  # more floats than these are read from the checkpoint

bias, sizes = tensors("bias sizes")
a, b = constants("a b")

product = op.MatMul(x, y, transpose_b=False)  # with transposed weights, the fused kernel is slower
unflattened = op.Reshape(product, sizes)
biased = op.BiasAdd(product, bias)


def _move_bias(max_weights: float, y_shape: PlainShape, bias_shape: PlainShape, result_shape: PlainShape) -> Answer:
    n_inputs, n_outputs = y_shape if y_shape and len(y_shape) == 2 else (None, None)
    if n_outputs is None or not result_shape or not bias_shape == result_shape[-1:] == (n_outputs,):
        return Decline("it does not add one number to each column of the product")
    if (n_inputs or math.inf) * n_outputs > max_weights:
        return Decline("with so many weights, the fused kernel can be the slower one; --tune times both")
    return op.Reshape(biased, sizes)


def _gelus(h: Expression, gate: Expression) -> list[Expression]:
    return [(0.5 * h) * (1 + gate), h * (0.5 * (1 + gate))]


def _activations(h: Expression) -> list[tuple[Expression, tuple[Expression, ...]]]:
    """Each with the constants in it, which must be scalars."""
    return [
        *((function(h), ()) for function in (op.Relu, op.Relu6, op.LeakyRelu, op.Elu, op.Tanh, op.Sigmoid)),
        (h * op.Sigmoid(h), ()),
        *((gelu, (a,)) for scaled in (h * a, h / a) for gelu in _gelus(h, op.Erf(scaled))),
        *((gelu, (a, b)) for gelu in _gelus(h, op.Tanh(a * (h + b * op.Pow(h, 3))))),
    ]


def fusing_up_to(max_weights: float) -> RulePass:
    rules = RuleSet(NAME)
    rules.rule(
        any_of(op.BiasAdd(unflattened, bias, data_format="NHWC"), unflattened + bias),
        where=same_shape(unflattened, RESULT) & dtype(x, WIDE_FLOATS),
        name="add_bias_before_reshape",
    )(partial(_move_bias, max_weights))
    for (late, scalars), (early, _) in zip(_activations(op.Reshape(biased, sizes)), _activations(biased), strict=True):
        rules.add("activate_before_reshape", late, op.Reshape(early, sizes), where=[rank(s, 0) for s in scalars])
    return RulePass(rules)
