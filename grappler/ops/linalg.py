"""Products of matrices, other matrix functions, and Fourier transforms."""

from functools import partial

import numpy as np

from grappler.ops.accumulation import never_rounds
from grappler.ops.dims import broadcast, chain, dims_before, plus, quotient, with_rank
from grappler.ops.elements import as_shape
from grappler.ops.facts import UNKNOWN, Attrs, Fact
from grappler.ops.operands import INDICES, WIDE_FLOATS, is_integral, require, require_same_dtype
from grappler.ops.table import evaluator, shape_rule, shaped_like_input
from grappler.schema.dtypes import Array, from_numpy

MULTIPLIED = INDICES | WIDE_FLOATS


shaped_like_input(0, "Cholesky MatrixInverse")
shaped_like_input(0, "FFT FFT2D FFT3D IFFT IFFT2D IFFT3D")


@shape_rule("MatMul SparseMatMul _FusedMatMul")
def mat_mul(attrs: Attrs, a: Fact, b: Fact, *fused: Fact) -> Fact:
    rows = with_rank(a.shape, 2)[1 if attrs["transpose_a"] else 0]
    columns = with_rank(b.shape, 2)[0 if attrs["transpose_b"] else 1]
    return Fact((rows, columns))


def multiply(a: Array, b: Array, transpose_a: bool = False, transpose_b: bool = False) -> Array:
    require_same_dtype(a, b)
    require(min(a.ndim, b.ndim) >= 2)
    a, b = a.swapaxes(-1, -2) if transpose_a else a, b.swapaxes(-1, -2) if transpose_b else b
    product = a @ b
    if is_integral(a) or not a.size or not b.size:
        return product
    # No partial sum may overflow, in any order. Some libraries also skip a zero that meets an infinity.
    n_terms = a.shape[-1]
    require(float(np.abs(a).max()) * float(np.abs(b).max()) * n_terms < float(np.finfo(a.dtype).max))
    if not product.all():
        # Terms that are all -0 add up to -0 or to 0, depending on whether the kernel starts from the first.
        all_negative = np.copysign(1, a) @ np.copysign(1, b) == -n_terms
        require(not (all_negative & (product == 0)).any())
    return product


def _is_exact_product(a: Array, b: Array) -> bool:
    most_terms = max(a.shape[-2:], default=1)
    return never_rounds(float(np.abs(a).max(initial=0)) * float(np.abs(b).max(initial=0)) * most_terms, a, b)


@evaluator("MatMul", MULTIPLIED, computes=True, exact_if=_is_exact_product)
def compute_mat_mul(attrs: Attrs, a: Array, b: Array) -> Array:
    require(a.ndim == b.ndim == 2)
    return multiply(a, b, attrs["transpose_a"], attrs["transpose_b"])


@shape_rule("BatchMatMul BatchMatMulV2 BatchMatMulV3")
def batch_mat_mul(attrs: Attrs, a: Fact, b: Fact) -> Fact:
    if a.shape is None or b.shape is None:
        return UNKNOWN
    rows, columns = a.shape[-1 if attrs["adj_x"] else -2], b.shape[-2 if attrs["adj_y"] else -1]
    return Fact(chain(broadcast(a.shape[:-2], b.shape[:-2]), (rows, columns)))


@evaluator("BatchMatMul", MULTIPLIED, computes=True, exact_if=_is_exact_product)
def compute_batch_mat_mul(attrs: Attrs, a: Array, b: Array) -> Array:
    require(a.shape[:-2] == b.shape[:-2])
    return multiply(a, b, attrs["adj_x"], attrs["adj_y"])


@evaluator("BatchMatMulV2 BatchMatMulV3", MULTIPLIED, computes=True, exact_if=_is_exact_product)
def compute_broadcast_mat_mul(attrs: Attrs, a: Array, b: Array) -> Array:
    require("Tout" not in attrs or attrs["Tout"] == from_numpy(a.dtype))
    return multiply(a, b, attrs["adj_x"], attrs["adj_y"])


@shape_rule("MatrixDeterminant")
def determinant(attrs: Attrs, x: Fact) -> Fact:
    return Fact(dims_before(x.shape, -2))


def real_transform(n_axes: int, is_forward: bool, attrs: Attrs, x: Fact, fft_length: Fact) -> Fact:
    if x.shape is None:
        return UNKNOWN
    *lengths, last = with_rank(as_shape(fft_length), n_axes)
    if is_forward and last != 0:
        last = plus(quotient(last, 2), 1)
    return Fact((*x.shape[:-n_axes], *lengths, last))


for _n_axes, _suffix in enumerate(["", "2D", "3D"], start=1):
    shape_rule(f"RFFT{_suffix}")(partial(real_transform, _n_axes, True))
    shape_rule(f"IRFFT{_suffix}")(partial(real_transform, _n_axes, False))
