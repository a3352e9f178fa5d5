"""Dense layers as one product of two matrices, which Keras may leave to a batched one, and their GELUs."""

from grappler.rewrite.language import RESULT, Decline, any_of, constants, dtype, op, rank, tensors
from grappler.rewrite.rule_set import Answer
from grappler.rewrite.values import PlainShape
from grappler.schema.dtypes import FLOAT
from grappler.targets.serving.layers.table import RULES, x, y

MIN_FLATTENED_WEIGHTS = 1 << 14  # with fewer, computing the shapes costs more than it saves

is_transposed, equation = tensors("is_transposed equation")
(a,) = constants("a")


def _flattened(x_shape: PlainShape, y_shape: PlainShape, is_transposed: bool = False) -> Answer:
    if x_shape is None or len(x_shape) < 2 or y_shape is None or len(y_shape) != 2:
        return None
    n_inputs, n_outputs = reversed(y_shape) if is_transposed else y_shape
    if n_inputs is None or n_outputs is None or n_inputs * n_outputs < MIN_FLATTENED_WEIGHTS:
        return Decline("its weights are few, or their number is unknown")
    if x_shape[-1] != n_inputs:  # or the Reshape might hide a mismatch
        return Decline("the size of its input's last axis is unknown")
    if is_transposed and x_shape[-2] == 1:
        return Decline("with transposed weights, a few single rows are faster one by one")
    leading = op.Slice(op.Shape(x), [0], [len(x_shape) - 1])
    product = op.MatMul(op.Reshape(x, [-1, n_inputs]), y, transpose_b=is_transposed)
    return op.Reshape(product, op.ConcatV2([leading, [n_outputs]], 0))


are_floats = dtype(x, FLOAT) & dtype(y, FLOAT) & dtype(RESULT, FLOAT)
for batched in (op.BatchMatMulV2, op.BatchMatMulV3):
    RULES.rule(batched(x, y, adj_x=False, adj_y=is_transposed), name="flatten_product", where=are_floats)(_flattened)
    # Hugging Face gives a tied embedding an axis of one, which would broadcast anyway.
    RULES.add(
        "drop_batch_of_one",
        batched(x, any_of(op.Pack(y, axis=0), op.ExpandDims(y, 0))),
        batched(x, y),
        where=rank(x, 3, 4, 5) & rank(y, 2),
        priority=1,
    )


@RULES.rule(op.Einsum(x, y, equation=equation), name="flatten_product", where=are_floats)
def _flatten_einsum(equation: bytes, x_shape: PlainShape, y_shape: PlainShape) -> Answer:
    """abc,cd->abd"""
    left, right, result = equation.replace(b" ", b"").replace(b"->", b",").split(b",")
    letters = left.replace(b"...", b"") + result[-1:]
    if left[:-1] != result[:-1] or len(set(letters)) < len(letters) or not (left[-1:] + result[-1:]).isalpha():
        return None
    plain = left[-1:] + result[-1:]
    return _flattened(x_shape, y_shape, right != plain) if right in (plain, plain[::-1]) else None


# Erf has the faster kernel. Only the rounding changes: far below zero, a result under 1e-7 of x becomes zero.
RULES.add(
    "write_gelu_with_erf",
    (0.5 * x) * op.Erfc(-x * a),
    (0.5 * x) * (1 + op.Erf(x * a)),
    where=dtype(x, FLOAT),
)
