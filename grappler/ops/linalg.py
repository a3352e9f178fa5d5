"""Products of matrices, other matrix functions, and Fourier transforms."""

from functools import partial

import numpy as np

from grappler.ops.accumulation import never_rounds
from grappler.ops.dims import broadcast, chain, dim_at, dims_before, merge_dim, plus, quotient, with_rank
from grappler.ops.elements import as_shape
from grappler.ops.facts import UNKNOWN, Attrs, Dim, Fact, Shape
from grappler.ops.operands import INDICES, NUMBERS, WIDE_FLOATS, is_integral, read_integer, require, require_same_dtype
from grappler.ops.table import evaluator, shape_rule, shaped_like_input
from grappler.schema.dtypes import BOOL, Array, from_numpy

_MULTIPLIED = INDICES | WIDE_FLOATS


shaped_like_input(0, "Cholesky MatrixBandPart MatrixInverse MatrixSetDiag MatrixSetDiagV2 MatrixSetDiagV3")
shaped_like_input(0, "FFT FFT2D FFT3D IFFT IFFT2D IFFT3D")


@shape_rule("MatMul SparseMatMul _FusedMatMul")
def mat_mul(attrs: Attrs, a: Fact, b: Fact, *fused: Fact) -> Fact:
    rows = with_rank(a.shape, 2)[1 if attrs["transpose_a"] else 0]
    columns = with_rank(b.shape, 2)[0 if attrs["transpose_b"] else 1]
    return Fact((rows, columns))


def _product(a: Array, b: Array, transpose_a: bool, transpose_b: bool) -> Array:
    require_same_dtype(a, b)
    require(min(a.ndim, b.ndim) >= 2)
    a, b = a.mT if transpose_a else a, b.mT if transpose_b else b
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


@evaluator("MatMul", _MULTIPLIED, computes=True, exact_if=_is_exact_product)
def compute_mat_mul(attrs: Attrs, a: Array, b: Array) -> Array:
    require(a.ndim == b.ndim == 2)
    return _product(a, b, attrs["transpose_a"], attrs["transpose_b"])


@shape_rule("BatchMatMul BatchMatMulV2 BatchMatMulV3")
def batch_mat_mul(attrs: Attrs, a: Fact, b: Fact) -> Fact:
    if a.shape is None or b.shape is None:
        return UNKNOWN
    rows, columns = a.shape[-1 if attrs["adj_x"] else -2], b.shape[-2 if attrs["adj_y"] else -1]
    return Fact(chain(broadcast(a.shape[:-2], b.shape[:-2]), (rows, columns)))


@evaluator("BatchMatMul", _MULTIPLIED, computes=True, exact_if=_is_exact_product)
def compute_batch_mat_mul(attrs: Attrs, a: Array, b: Array) -> Array:
    require(a.shape[:-2] == b.shape[:-2])
    return _product(a, b, attrs["adj_x"], attrs["adj_y"])


@evaluator("BatchMatMulV2 BatchMatMulV3", _MULTIPLIED, computes=True, exact_if=_is_exact_product)
def compute_broadcast_mat_mul(attrs: Attrs, a: Array, b: Array) -> Array:
    require("Tout" not in attrs or attrs["Tout"] == from_numpy(a.dtype))
    return _product(a, b, attrs["adj_x"], attrs["adj_y"])


@shape_rule("Einsum")
def einsum(attrs: Attrs, *operands: Fact) -> Fact:
    inputs, output = attrs["equation"].replace(b" ", b"").split(b"->")
    sizes: dict[int, Dim] = {}
    batch: Shape = ()
    for subscripts, operand in zip(inputs.split(b","), operands, strict=True):
        before, ellipsis, after = subscripts.partition(b"...")
        if operand.shape is None:
            batch = None if ellipsis else batch
            continue
        end = len(operand.shape) - len(after)
        if ellipsis:
            batch = broadcast(batch, operand.shape[len(before) : end])
        named = operand.shape[: len(before)] + operand.shape[end:] if ellipsis else operand.shape
        for label, dim in zip(before + after, named, strict=True):
            sizes[label] = merge_dim(sizes.get(label), dim)
    before, ellipsis, after = output.partition(b"...")
    return Fact(chain(tuple(map(sizes.get, before)), batch if ellipsis else (), tuple(map(sizes.get, after))))


@shape_rule("MatrixDeterminant")
def determinant(attrs: Attrs, x: Fact) -> Fact:
    return Fact(dims_before(x.shape, -2))


@shape_rule("Diag")
def diag(attrs: Attrs, diagonal: Fact) -> Fact:
    return Fact(chain(diagonal.shape, diagonal.shape))


@shape_rule("MatrixDiag")
def matrix_diag(attrs: Attrs, diagonal: Fact) -> Fact:
    return Fact(chain(diagonal.shape, (dim_at(diagonal.shape, -1),)))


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


@evaluator("MatrixBandPart", NUMBERS | {BOOL})
def compute_band_part(attrs: Attrs, x: Array, num_lower: Array, num_upper: Array) -> Array:
    n_rows, n_columns = x.shape[-2:]
    lower, upper = read_integer(num_lower), read_integer(num_upper)
    require(x.size and lower <= n_rows and upper <= n_columns)
    offsets = np.arange(n_columns) - np.arange(n_rows)[:, None]
    inside = ((lower < 0) | (-offsets <= lower)) & ((upper < 0) | (offsets <= upper))
    return np.where(inside, x, np.zeros((), x.dtype))
