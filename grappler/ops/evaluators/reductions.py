"""Ops that reduce or scan along axes."""

import math
from collections.abc import Callable
from functools import partial

import numpy as np

from grappler.ops.evaluators.accumulation import ACCUMULATED, Axes, require_safe_product, require_safe_sum
from grappler.ops.evaluators.operands import (
    channel_axis,
    distinct_axes,
    integer,
    integers,
    is_integral,
    is_negative_zero,
    positive_axis,
    require_alike,
)
from grappler.ops.evaluators.table import INDICES, REALS, evaluator, require
from grappler.ops.facts import Attrs
from grappler.schema.dtypes import BOOL, Array, from_numpy, to_numpy


def _reduction(op: str, dtypes: frozenset[int], function: Callable[[Array, tuple[int, ...]], Array]) -> None:
    @evaluator(op, dtypes, computes=True)
    def reduce(attrs: Attrs, x: Array, reduction_indices: Array) -> Array:
        require(reduction_indices.ndim <= 1)
        axes = distinct_axes(integers(reduction_indices.reshape(-1)), x.ndim)
        kept = [1 if axis in axes else size for axis, size in enumerate(x.shape)]
        # With nothing to combine the kernel copies, which keeps a -0.
        reduced = x if tuple(kept) == x.shape else function(x, axes)
        return reduced.reshape(kept if attrs["keep_dims"] else [n for axis, n in enumerate(kept) if axis not in axes])


def _sum(x: Array, axes: Axes) -> Array:
    require_safe_sum(x, axes)
    if is_integral(x):
        return x.sum(axes, x.dtype)
    # Negative zeros add up to -0 or to 0, depending on whether the kernel starts from the first of them.
    require(not x.size or not is_negative_zero(x).all(axes).any())
    return x.sum(axes, np.float64, initial=0).astype(x.dtype)  # numpy's float32 error can grow with the length


def _product(x: Array, axes: Axes) -> Array:
    require_safe_product(x, axes)
    return x.prod(axes, x.dtype)


def _mean(x: Array, axes: tuple[int, ...]) -> Array:
    count = math.prod(x.shape[axis] for axis in axes)
    if not is_integral(x):
        return _sum(x, axes) / x.dtype.type(count)
    # Releases of TensorFlow differ in how wide an integer they add up in.
    require(count and (np.abs(x.astype(np.float64)).sum(axes) < np.iinfo(x.dtype).max).all())
    total = x.sum(axes, x.dtype)
    return np.sign(total) * (np.abs(total) // count)


def _extremum(function: np.ufunc, x: Array, axes: tuple[int, ...]) -> Array:
    is_maximum = function is np.maximum
    if is_integral(x):
        limits = np.iinfo(x.dtype)
        return function.reduce(x, axes, initial=limits.min if is_maximum else limits.max)
    require(not is_negative_zero(x).any())  # which zero wins depends on the order
    return function.reduce(x, axes, initial=-math.inf if is_maximum else math.inf)


_reduction("Sum", ACCUMULATED, _sum)
_reduction("Prod", ACCUMULATED, _product)
_reduction("Mean", ACCUMULATED, _mean)
_reduction("Max", REALS, partial(_extremum, np.maximum))
_reduction("Min", REALS, partial(_extremum, np.minimum))
_reduction("All", frozenset({BOOL}), np.logical_and.reduce)
_reduction("Any", frozenset({BOOL}), np.logical_or.reduce)


def _position(function: Callable[[Array, int], Array], attrs: Attrs, x: Array, dimension: Array) -> Array:
    """The first of equals wins. The kernel starts from the finite limit, so it can overlook infinities and NaN."""
    require(attrs["output_type"] in INDICES and (is_integral(x) or np.isfinite(x).all()))
    return function(x, positive_axis(integer(dimension), x.ndim)).astype(to_numpy(attrs["output_type"]))


evaluator("ArgMax", REALS | {BOOL}, computes=True)(partial(_position, np.argmax))
evaluator("ArgMin", REALS | {BOOL}, computes=True)(partial(_position, np.argmin))


def _scan(function: np.ufunc, attrs: Attrs, x: Array, dimension: Array) -> Array:
    axis = positive_axis(integer(dimension), x.ndim)
    if not x.size:
        return x
    (require_safe_sum if function is np.add else require_safe_product)(x, axis)
    step = -1 if attrs["reverse"] else 1
    rows = x.swapaxes(0, axis)[::step]
    start = np.full((1, *rows.shape[1:]), function.identity, x.dtype)
    totals = function.accumulate(np.concatenate([start, rows]), dtype=x.dtype)
    return (totals[:-1] if attrs["exclusive"] else totals[1:])[::step].swapaxes(0, axis)


evaluator("Cumsum", ACCUMULATED, computes=True)(partial(_scan, np.add))
evaluator("Cumprod", ACCUMULATED, computes=True)(partial(_scan, np.multiply))


@evaluator("AddN", REALS, computes=True)
def add_n(attrs: Attrs, first: Array, *others: Array) -> Array:
    require_alike(first, *others)
    if len(others) > 1:  # the kernel starts from whichever input it can overwrite
        require(from_numpy(first.dtype) in ACCUMULATED)
        require_safe_sum(np.stack([first, *others]), 0)
    return sum(others, first)


@evaluator("BiasAddGrad", ACCUMULATED, computes=True)
def bias_add_gradient(attrs: Attrs, gradient: Array) -> Array:
    channels = channel_axis(attrs, gradient)
    return _sum(gradient, tuple([axis for axis in range(gradient.ndim) if axis != channels]))
