"""Products of matrices, and their bands."""

import numpy as np

from grappler.ops.evaluators.operands import integer, is_integral, require_same_dtype
from grappler.ops.evaluators.table import INDICES, NUMBERS, WIDE_FLOATS, evaluator, require
from grappler.ops.facts import Attrs
from grappler.schema.dtypes import BOOL, Array, from_numpy

_MULTIPLIED = INDICES | WIDE_FLOATS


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


@evaluator("MatMul", _MULTIPLIED, computes=True)
def mat_mul(attrs: Attrs, a: Array, b: Array) -> Array:
    require(a.ndim == b.ndim == 2)
    return _product(a, b, attrs["transpose_a"], attrs["transpose_b"])


@evaluator("BatchMatMul", _MULTIPLIED, computes=True)
def batch_mat_mul(attrs: Attrs, a: Array, b: Array) -> Array:
    require(a.shape[:-2] == b.shape[:-2])
    return _product(a, b, attrs["adj_x"], attrs["adj_y"])


@evaluator("BatchMatMulV2 BatchMatMulV3", _MULTIPLIED, computes=True)
def broadcast_mat_mul(attrs: Attrs, a: Array, b: Array) -> Array:
    require("Tout" not in attrs or attrs["Tout"] == from_numpy(a.dtype))
    return _product(a, b, attrs["adj_x"], attrs["adj_y"])


@evaluator("MatrixBandPart", NUMBERS | {BOOL})
def band_part(attrs: Attrs, x: Array, num_lower: Array, num_upper: Array) -> Array:
    n_rows, n_columns = x.shape[-2:]
    lower, upper = integer(num_lower), integer(num_upper)
    require(x.size and lower <= n_rows and upper <= n_columns)
    offsets = np.arange(n_columns) - np.arange(n_rows)[:, None]
    inside = ((lower < 0) | (-offsets <= lower)) & ((upper < 0) | (offsets <= upper))
    return np.where(inside, x, np.zeros((), x.dtype))
