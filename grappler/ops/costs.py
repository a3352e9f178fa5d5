"""How many floating-point operations an op takes. A multiply-add is two."""

import math
from collections.abc import Callable, Sequence
from typing import TypeAlias

from grappler.ops.dims import is_known, numbers
from grappler.ops.facts import Attrs, NotModelled, Shape
from grappler.ops.groups import ADDS, BIAS_ADDS, ELEMENTWISE, FUSED_BATCH_NORMS
from grappler.ops.traits import op_set

# From the attributes, the shapes of the inputs and that of the first output. Raises NotModelled.
Rule: TypeAlias = Callable[[Attrs, Sequence[Shape], Shape], int]


def _sizes(shape: Shape) -> tuple[int, ...]:
    if not is_known(shape):
        raise NotModelled
    return numbers(shape)


def _size(shape: Shape) -> int:
    return math.prod(_sizes(shape))


def _matmul(attrs: Attrs, inputs: Sequence[Shape], output: Shape) -> int:
    is_transposed = attrs.get("transpose_a") or attrs.get("adj_x")
    return 2 * _size(output) * _sizes(inputs[0])[-2 if is_transposed else -1]


def _einsum(attrs: Attrs, inputs: Sequence[Shape], output: Shape) -> int:
    operands, _, result = attrs["equation"].partition(b"->")
    sizes: dict[int, int] = {}
    for labels, shape in zip(operands.split(b","), map(_sizes, inputs), strict=True):
        leading, _, trailing = labels.partition(b"...")
        sizes |= zip(leading, shape, strict=False)
        sizes |= zip(reversed(trailing), reversed(shape), strict=False)
    return len(inputs) * _size(output) * math.prod(size for label, size in sizes.items() if label not in result)


def _convolution(filter_at: int | None, image_at: int | None, n_channel_axes: int) -> Rule:
    """Each element of the image, the convolution's result, takes the filter but for its last axes. None: the output."""

    def count(_attrs: Attrs, inputs: Sequence[Shape], output: Shape) -> int:
        filter_shape, image = (output if slot is None else inputs[slot] for slot in (filter_at, image_at))
        return 2 * _size(image) * math.prod(_sizes(filter_shape)[:-n_channel_axes])

    return count


def _per_output(n_operations: int) -> Rule:
    return lambda _attrs, _inputs, output: n_operations * _size(output)


def _per_input(n_operations: int) -> Rule:
    return lambda _attrs, inputs, _output: n_operations * _size(inputs[0])


def _pool(attrs: Attrs, _inputs: Sequence[Shape], output: Shape) -> int:
    return _size(output) * int(math.prod(attrs["ksize"]))


def _reduction(_attrs: Attrs, inputs: Sequence[Shape], output: Shape) -> int:
    return max(0, _size(inputs[0]) - _size(output))


_PRODUCT_RULES: dict[str, Rule] = {
    **dict.fromkeys(op_set("MatMul _FusedMatMul SparseMatMul BatchMatMul BatchMatMulV2 BatchMatMulV3"), _matmul),
    "Einsum": _einsum,
    **dict.fromkeys(op_set("Conv Conv2D _FusedConv2D Conv3D"), _convolution(1, None, 1)),
    **dict.fromkeys(op_set("DepthwiseConv2dNative _FusedDepthwiseConv2dNative"), _convolution(1, None, 2)),
    **dict.fromkeys(op_set("Conv2DBackpropInput Conv3DBackpropInputV2"), _convolution(1, 2, 1)),
    **dict.fromkeys(op_set("Conv2DBackpropFilter Conv3DBackpropFilterV2"), _convolution(None, 2, 1)),
    "DepthwiseConv2dNativeBackpropInput": _convolution(1, 2, 2),
    "DepthwiseConv2dNativeBackpropFilter": _convolution(None, 2, 2),
}
_NO_ARITHMETIC = op_set("Identity Snapshot StopGradient Cast ZerosLike OnesLike SelectV2")
_RULES: dict[str, Rule] = {
    **dict.fromkeys(ELEMENTWISE - _NO_ARITHMETIC | ADDS | BIAS_ADDS, _per_output(1)),
    **dict.fromkeys(op_set("Rsqrt SquaredDifference") | FUSED_BATCH_NORMS, _per_output(2)),
    "AddN": lambda _attrs, inputs, output: (len(inputs) - 1) * _size(output),
    **dict.fromkeys(op_set("Softmax LogSoftmax"), _per_output(5)),
    **dict.fromkeys(op_set("MaxPool AvgPool MaxPool3D AvgPool3D"), _pool),
    **dict.fromkeys(op_set("Sum Prod Min Max ArgMax ArgMin BiasAddGrad"), _reduction),
    "Mean": _per_input(1),
    "L2Loss": lambda _attrs, inputs, _output: max(0, 3 * _size(inputs[0]) - 1),
    **_PRODUCT_RULES,
}

PRODUCTS = frozenset(_PRODUCT_RULES)  # where nearly all of a network's work is
COUNTED = frozenset(_RULES)
# These do much arithmetic, and no rule says how much.
UNCOUNTED = op_set("""BlockLSTM BlockLSTMV2 LSTMBlockCell GRUBlockCell CudnnRNN CudnnRNNV2 CudnnRNNV3 LRN XlaCallModule
    FFT FFT2D IFFT IFFT2D RFFT RFFT2D IRFFT IRFFT2D Svd Qr Cholesky MatrixInverse MatrixSolve Dilation2D MaxPoolV2
    SparseTensorDenseMatMul QuantizedConv2D QuantizedMatMul""")


def count_flops(op: str, attrs: Attrs, inputs: Sequence[Shape], output: Shape) -> int | None:
    """0 for an op that only moves data. None if the op or the shapes do not tell."""
    if op not in _RULES:
        return None if op in UNCOUNTED else 0
    try:
        return _RULES[op](attrs, inputs, output)
    except (ValueError, LookupError):  # the model's shapes or attributes may not fit the op
        return None
