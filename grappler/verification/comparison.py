"""How far an output of the optimized model is from the original's, over all runs."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from grappler.schema.dtypes import Array
from grappler.wording import TextEnum, format_shape

DEFAULT_TOLERANCE = 1e-4  # folding the batch norms of a deep float32 network stays well below this
WEIGHT_TOLERANCES = {"fp16": 1e-2, "int8": 1e-1}  # after --weights
_COARSE_TOLERANCES = {"float16": 1e-2, "bfloat16": 5e-2}
_GRADIENT_ALLOWANCE = 10  # times the default tolerance: a gradient has been through every layer twice
_GRADIENT_NOISE = 1e-2  # of the largest gradient; one that is zero on paper holds only rounding errors

_SMALL_COLUMN = 1e-2  # of the output's scale
_ROUNDING_SPREAD = 10  # times the largest error of the other columns


class Kind(TextEnum):
    OUTPUT = "output"  # of a signature or of the graph
    FUNCTION = "function"  # a result of another saved function
    GRADIENT = "gradient"
    CONTENT = "content"  # of a variable or a table, after all calls


class Status(TextEnum):
    AGREES = "agrees"
    DIFFERS = "differs"
    RANDOM = "random"  # in the original, so its values say nothing
    NOT_RUN = "not run"  # the original fails


@dataclass
class Comparison:
    name: str
    status: Status
    detail: str = ""
    n_runs: int = 0
    max_error: float | None = None
    max_relative_error: float | None = None
    tolerance: float | None = None
    kind: Kind = Kind.OUTPUT
    is_optional: bool = False  # it is no error if the original cannot compute it

    def to_json(self) -> dict[str, Any]:
        figures = {key: getattr(self, key) for key in ("n_runs", "max_error", "max_relative_error", "tolerance")}
        return {"name": self.name, "status": self.status.value, "detail": self.detail, **figures}


def merged(first: Comparison, second: Comparison) -> Comparison:
    """The more telling of two: a difference, or else the agreement with the larger error."""
    order = (Status.NOT_RUN, Status.RANDOM, Status.AGREES, Status.DIFFERS)
    return max(first, second, key=lambda row: (order.index(row.status), row.max_relative_error or 0))


def compare_gradients(
    name: str,
    wanted: Sequence[Mapping[str, Array | None]],
    got: Sequence[Mapping[str, Array | None]],
    tolerance: float | None,
) -> Comparison:
    """The worst of all gradients in all runs, each given by its variable or input. An absent one is zero."""
    worst = Comparison(name, Status.AGREES, max_error=0.0, max_relative_error=0.0)
    for want_all, got_all in zip(wanted, got, strict=True):
        sizes = (np.abs(value.astype(np.float64)) for value in want_all.values() if value is not None)
        floor = _GRADIENT_NOISE * max((float(size[np.isfinite(size)].max(initial=0)) for size in sizes), default=0)
        for source in dict.fromkeys([*want_all, *got_all]):
            want, have = want_all.get(source), got_all.get(source)
            zeros = np.zeros_like(have if want is None else want)
            limit = _GRADIENT_ALLOWANCE * _default_tolerance(zeros) if tolerance is None else tolerance
            row = compare(name, [zeros if want is None else want], [zeros if have is None else have], limit, floor)
            if row.status is Status.DIFFERS:
                row.detail = f"for the {source}, {'there is none' if have is None else row.detail}"
            worst = merged(row, worst)
    return replace(worst, n_runs=len(wanted))


def compare(
    name: str,
    wanted: Sequence[Array | None],
    got: Sequence[Array | None],
    tolerance: float | None,
    min_scale: float = 0,
) -> Comparison:
    """One value from each run. None is that of a node which is only run."""
    for want, have in zip(wanted, got, strict=True):
        if fault := difference_in_form(want, have):
            return Comparison(name, Status.DIFFERS, fault, len(wanted))
    arrays = [[value.ravel() for value in values if value is not None] for values in (wanted, got)]
    if not arrays[0]:
        return Comparison(name, Status.AGREES, "it has no value, and runs in both", len(wanted))
    widths = {value.shape[-1] if value.ndim else 1 for value in wanted if value is not None}
    n_columns = max(*widths, 1) if len(widths) == 1 and not min_scale else 1
    want, have = (np.concatenate(values).reshape(-1, n_columns) for values in arrays)
    result = _compare_elements(name, want, have, tolerance, min_scale)
    result.n_runs = len(wanted)
    return result


def difference_in_form(want: Array | None, got: Array | None, shapes_too: bool = True) -> str:
    if want is None or got is None:
        return "" if want is got else "only one of the two has a value"
    if want.dtype != got.dtype:
        return f"its dtype is {got.dtype}, not {want.dtype}"
    if shapes_too and want.shape != got.shape:
        return f"its shape is {format_shape(got.shape)}, not {format_shape(want.shape)}"
    return ""


def _default_tolerance(values: Array) -> float:
    return _COARSE_TOLERANCES.get(values.dtype.name, DEFAULT_TOLERANCE)


def _compare_elements(name: str, want: Array, got: Array, tolerance: float | None, min_scale: float) -> Comparison:
    if want.dtype.kind not in "fc" and want.dtype.name not in _COARSE_TOLERANCES:
        n_unequal = np.count_nonzero(want != got)
        if not n_unequal:
            return Comparison(name, Status.AGREES, max_error=0.0)
        error = float(np.abs(want.astype(object) - got.astype(object)).max()) if want.dtype.kind in "iu" else None
        return Comparison(name, Status.DIFFERS, f"{n_unequal:,} of {want.size:,} elements are unequal", max_error=error)

    if tolerance is None:
        tolerance = _default_tolerance(want)
    if np.array_equal(want, got):  # as most variables are, which may be large
        return Comparison(name, Status.AGREES, "", 0, 0.0, 0.0, tolerance)
    is_coarse = want.dtype.name in _COARSE_TOLERANCES
    wide = np.complex128 if want.dtype.kind == "c" else np.float64
    want, got = want.astype(wide), got.astype(wide)
    finite = np.isfinite(want)
    if (np.isfinite(got) != finite).any() or not np.array_equal(want[~finite], got[~finite], equal_nan=True):
        return Comparison(name, Status.DIFFERS, "its NaNs or infinities are not the original's", tolerance=tolerance)
    want, got = np.where(finite, want, 0), np.where(finite, got, 0)
    with np.errstate(over="ignore"):
        sizes, errors = np.abs(want), np.nan_to_num(np.abs(want - got))
        scale = max(_typical(sizes), min_scale)
        scales = scale if is_coarse else _scales_of_columns(sizes, errors, scale)
        relative = float(np.nan_to_num(errors / (sizes + scales)).max(initial=0))
    status = Status.AGREES if relative <= tolerance else Status.DIFFERS
    detail = "" if relative <= tolerance else f"its relative error {relative:.2g} is over the tolerance {tolerance:g}"
    return Comparison(name, status, detail, 0, float(errors.max(initial=0)), relative, tolerance)


def _typical(sizes: Array) -> float:
    """The scale against which an element near zero is judged. Not the largest: a mask of -1e9 would hide all."""
    nonzero = sizes[sizes > 0]
    return max(float(np.median(nonzero)), min(float(nonzero.max()), 1.0)) if nonzero.size else 1.0


def _scales_of_columns(sizes: Array, errors: Array, scale: float) -> Array:
    """A column that is far smaller than the rest gets a scale of its own, or else they would hide its errors.

    It may be small only because large terms cancel in it. So it may always err as much as the others do, and by some
    last bits of their size.
    """
    own = sizes.max(axis=0) / _SMALL_COLUMN
    rounding = _ROUNDING_SPREAD * errors[:, own >= scale].max(initial=0) / DEFAULT_TOLERANCE
    return np.minimum(np.maximum(own, max(rounding, min(_SMALL_COLUMN * scale, 1))), scale)
