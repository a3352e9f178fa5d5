"""Ops that read or write the diagonals of matrices."""

from dataclasses import dataclass

import numpy as np

from grappler.ops.dims import Dims, chain, dim_at, dims_before, merge, with_rank
from grappler.ops.elements import integer, integers
from grappler.ops.facts import UNKNOWN, Attrs, Fact
from grappler.ops.operands import (
    INDICES,
    NUMBERS,
    WIDE_FLOATS,
    read_integer,
    read_integers,
    require,
    require_same_dtype,
    zeros,
)
from grappler.ops.table import evaluator, shape_rule, shaped_like_input
from grappler.schema.dtypes import BOOL, Array

_MOVED = NUMBERS | {BOOL}

shaped_like_input(0, "MatrixBandPart MatrixSetDiag MatrixSetDiagV2 MatrixSetDiagV3")


@dataclass(frozen=True)
class _Band:
    """Neighbouring diagonals, of which 0 is the main one. Packed, they are rows of one length, the highest first."""

    n_rows: int
    n_columns: int
    lowest: int = 0
    highest: int = 0

    def __post_init__(self) -> None:
        ends = self.lowest, self.highest
        require(self.lowest <= self.highest and all(-self.n_rows < end < self.n_columns or end == 0 for end in ends))

    @property
    def length(self) -> int:
        return min(self.n_rows + min(self.highest, 0), self.n_columns - max(self.lowest, 0))

    @property
    def packed_shape(self) -> tuple[int, ...]:
        return (self.length,) if self.lowest == self.highest else (self.highest - self.lowest + 1, self.length)

    def places(self, attrs: Attrs) -> tuple[Array, Array, Array]:
        """Which packed places are no padding, and the row and the column of each of those."""
        above, below = attrs.get("align", b"LEFT_LEFT").split(b"_")
        offsets = np.arange(self.highest, self.lowest - 1, -1)[:, None]
        first_rows, first_columns = np.maximum(-offsets, 0), np.maximum(offsets, 0)
        lengths = np.minimum(self.n_rows - first_rows, self.n_columns - first_columns)
        is_left = ((offsets >= 0) & (above == b"LEFT")) | ((offsets <= 0) & (below == b"LEFT"))
        steps = np.arange(self.length) - np.where(is_left, 0, self.length - lengths)
        is_used = (steps >= 0) & (steps < lengths)
        return is_used.reshape(self.packed_shape), (first_rows + steps)[is_used], (first_columns + steps)[is_used]


def _ends(k: tuple[int, ...]) -> tuple[int, int]:
    require(len(k) in (1, 2))
    return k[0], k[-1]


def _read_ends(k: Array | None) -> tuple[int, int]:
    require(k is None or k.ndim <= 1)
    return (0, 0) if k is None else _ends(tuple(read_integers(k.reshape(-1))))


def _padding(shape: tuple[int, ...], like: Array, value: Array | None) -> Array:
    if value is None:
        return zeros(shape, like)
    require(value.ndim == 0 and value.dtype == like.dtype)
    return np.full(shape, value)


@shape_rule("Diag")
def diag(attrs: Attrs, diagonal: Fact) -> Fact:
    return Fact(chain(diagonal.shape, diagonal.shape))


@evaluator("Diag", INDICES | WIDE_FLOATS)
def compute_diag(attrs: Attrs, diagonal: Array) -> Array:
    require(diagonal.ndim)
    return np.diag(diagonal.reshape(-1)).reshape(diagonal.shape * 2)


@shape_rule("DiagPart")
def diag_part(attrs: Attrs, x: Fact) -> Fact:
    return UNKNOWN if x.shape is None else Fact(merge(x.shape[: len(x.shape) // 2], x.shape[len(x.shape) // 2 :]))


@evaluator("DiagPart", INDICES | WIDE_FLOATS)
def compute_diag_part(attrs: Attrs, x: Array) -> Array:
    half = x.shape[: x.ndim // 2]
    require(half and x.shape == half * 2)
    size = int(np.prod(half))
    return x.reshape(size, size).diagonal().reshape(half)


def _band_to_fill(length: int, lowest: int, highest: int, n_rows: int = -1, n_columns: int = -1) -> _Band:
    """A size of -1 is the least that holds the diagonals. With two of them the matrix is square."""
    least_rows, least_columns = length - min(highest, 0), length + max(lowest, 0)
    if n_rows == n_columns == -1:
        n_rows = n_columns = max(least_rows, least_columns)
    sizes = least_rows if n_rows == -1 else n_rows, least_columns if n_columns == -1 else n_columns
    band = _Band(*sizes, lowest, highest)
    require(band.length == length)
    return band


@shape_rule("MatrixDiag")
def matrix_diag(attrs: Attrs, diagonal: Fact) -> Fact:
    return Fact(chain(diagonal.shape, (dim_at(diagonal.shape, -1),)))


@shape_rule("MatrixDiagV2 MatrixDiagV3")
def matrix_of_band(attrs: Attrs, packed: Fact, k: Fact, num_rows: Fact, num_cols: Fact, padding: Fact) -> Fact:
    if packed.shape is None or (given := integers(k)) is None:
        return UNKNOWN
    (lowest, highest), length = _ends(given), packed.shape[-1]
    n_rows, n_columns = integer(num_rows), integer(num_cols)
    sizes: Dims = tuple([None if size == -1 else size for size in (n_rows, n_columns)])
    if isinstance(length, int) and n_rows is not None and n_columns is not None:
        band = _band_to_fill(length, lowest, highest, n_rows, n_columns)
        sizes = band.n_rows, band.n_columns
    return Fact(chain(packed.shape[: -1 if lowest == highest else -2], sizes))


@evaluator("MatrixDiag MatrixDiagV2 MatrixDiagV3", _MOVED)
def compute_matrix_diag(attrs: Attrs, packed: Array, k: Array | None = None, *rest: Array) -> Array:
    band = _band_to_fill(packed.shape[-1], *_read_ends(k), *map(read_integer, rest[:2]))
    shape = (*packed.shape[: -len(band.packed_shape)], band.n_rows, band.n_columns)
    return _written(attrs, _padding(shape, packed, rest[2] if rest else None), band, packed)


@evaluator("MatrixSetDiag MatrixSetDiagV2 MatrixSetDiagV3", _MOVED)
def compute_set_diag(attrs: Attrs, x: Array, packed: Array, k: Array | None = None) -> Array:
    require_same_dtype(x, packed)
    return _written(attrs, x.copy(), _Band(x.shape[-2], x.shape[-1], *_read_ends(k)), packed)


def _written(attrs: Attrs, matrices: Array, band: _Band, packed: Array) -> Array:
    require(packed.size and packed.shape == matrices.shape[:-2] + band.packed_shape)
    is_used, rows, columns = band.places(attrs)
    matrices[..., rows, columns] = packed[..., is_used]
    return matrices


@shape_rule("MatrixDiagPart MatrixDiagPartV2 MatrixDiagPartV3")
def matrix_diag_part(attrs: Attrs, x: Fact, k: Fact | None = None, padding: Fact | None = None) -> Fact:
    if x.shape is None or (given := (0,) if k is None else integers(k)) is None:
        return UNKNOWN
    (lowest, highest), (n_rows, n_columns) = _ends(given), with_rank(x.shape[-2:], 2)
    sizes: Dims = (None,) if lowest == highest else (highest - lowest + 1, None)
    if isinstance(n_rows, int) and isinstance(n_columns, int):
        sizes = _Band(n_rows, n_columns, lowest, highest).packed_shape
    return Fact(chain(dims_before(x.shape, -2), sizes))


@evaluator("MatrixDiagPart MatrixDiagPartV2 MatrixDiagPartV3", _MOVED)
def compute_matrix_diag_part(attrs: Attrs, x: Array, k: Array | None = None, padding: Array | None = None) -> Array:
    require(x.size)
    band = _Band(x.shape[-2], x.shape[-1], *_read_ends(k))
    packed = _padding(x.shape[:-2] + band.packed_shape, x, padding)
    is_used, rows, columns = band.places(attrs)
    packed[..., is_used] = x[..., rows, columns]
    return packed


@evaluator("MatrixBandPart", _MOVED)
def compute_band_part(attrs: Attrs, x: Array, num_lower: Array, num_upper: Array) -> Array:
    n_rows, n_columns = x.shape[-2:]
    lower, upper = read_integer(num_lower), read_integer(num_upper)
    require(x.size and lower <= n_rows and upper <= n_columns)
    offsets = np.arange(n_columns) - np.arange(n_rows)[:, None]
    inside = ((lower < 0) | (-offsets <= lower)) & ((upper < 0) | (offsets <= upper))
    return np.where(inside, x, np.zeros((), x.dtype))
