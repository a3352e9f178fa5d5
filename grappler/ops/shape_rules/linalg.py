"""Products of matrices, other matrix functions, and Fourier transforms."""

from functools import partial

from grappler.ops.facts import UNKNOWN, Attrs, Dim, Fact, Shape
from grappler.ops.shape_rules.dims import broadcast, chain, dim_at, dims_before, merge_dim, plus, quotient, with_rank
from grappler.ops.shape_rules.elements import as_shape
from grappler.ops.shape_rules.table import rule, shaped_like_input

shaped_like_input(0, "Cholesky MatrixBandPart MatrixInverse MatrixSetDiag MatrixSetDiagV2 MatrixSetDiagV3")
shaped_like_input(0, "FFT FFT2D FFT3D IFFT IFFT2D IFFT3D")


@rule("MatMul SparseMatMul")
def mat_mul(attrs: Attrs, a: Fact, b: Fact) -> Fact:
    rows = with_rank(a.shape, 2)[1 if attrs["transpose_a"] else 0]
    columns = with_rank(b.shape, 2)[0 if attrs["transpose_b"] else 1]
    return Fact((rows, columns))


@rule("BatchMatMul BatchMatMulV2 BatchMatMulV3")
def batch_mat_mul(attrs: Attrs, a: Fact, b: Fact) -> Fact:
    if a.shape is None or b.shape is None:
        return UNKNOWN
    rows, columns = a.shape[-1 if attrs["adj_x"] else -2], b.shape[-2 if attrs["adj_y"] else -1]
    return Fact(chain(broadcast(a.shape[:-2], b.shape[:-2]), (rows, columns)))


@rule("Einsum")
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


@rule("MatrixDeterminant")
def determinant(attrs: Attrs, x: Fact) -> Fact:
    return Fact(dims_before(x.shape, -2))


@rule("Diag")
def diag(attrs: Attrs, diagonal: Fact) -> Fact:
    return Fact(chain(diagonal.shape, diagonal.shape))


@rule("MatrixDiag")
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
    rule(f"RFFT{_suffix}")(partial(real_transform, _n_axes, True))
    rule(f"IRFFT{_suffix}")(partial(real_transform, _n_axes, False))
