"""Ops that reduce or scan along axes."""

import math
from collections.abc import Callable, Container
from functools import partial, reduce

import numpy as np

from grappler.ops.accumulation import (
    ACCUMULATED,
    Axes,
    add_up,
    multiplies_exactly,
    require_safe_product,
    require_safe_sum,
    sums_exactly,
)
from grappler.ops.dims import Dims, numbers, plus, positive_axis, times, with_rank, without_dim
from grappler.ops.elements import fitted, holding, integer, integers
from grappler.ops.facts import UNKNOWN, Attrs, Dim, Fact
from grappler.ops.operands import (
    INDICES,
    REALS,
    distinct_axes,
    is_integral,
    is_negative_zero,
    read_integer,
    read_integers,
    require,
)
from grappler.ops.operators import Operator, logical_and, logical_or, maximum, minimum
from grappler.ops.table import always_shaped, evaluator, shape_rule, shaped_like_input
from grappler.schema.dtypes import BOOL, Array, to_numpy

shaped_like_input(0, "Cumprod Cumsum CumulativeLogsumexp")
always_shaped([()], "L2Loss")


@shape_rule("EuclideanNorm Mean ReduceJoin")
def reduced_shape(attrs: Attrs, x: Fact, reduction_indices: Fact) -> Fact:
    if not x.shape:
        return Fact(x.shape)
    given, keep_dims = integers(reduction_indices), attrs["keep_dims"]
    if given is None:
        return Fact(tuple([1 if dim == 1 else None for dim in x.shape])) if keep_dims else UNKNOWN
    return Fact(_reduced(x.shape, {positive_axis(axis, len(x.shape)) for axis in given}, keep_dims))


def _reduced(shape: Dims, axes: Container[int], keep_dims: bool) -> Dims:
    return tuple([1 if axis in axes else dim for axis, dim in enumerate(shape) if keep_dims or axis not in axes])


def reduction(operator: Operator, empty: Dim, attrs: Attrs, x: Fact, reduction_indices: Fact) -> Fact:
    """Values are tracked when one is left, which is how shapes get reduced."""
    result = reduced_shape(attrs, x, reduction_indices)
    if x.elements is None or result.shape is None or any(dim != 1 for dim in result.shape):
        return result
    dtype = attrs.get("T", BOOL)
    value = reduce(lambda a, b: fitted(operator(a, b), dtype), x.elements) if x.elements else empty
    return holding(result.shape, [value])


shape_rule("Sum")(partial(reduction, plus, 0))
shape_rule("Prod")(partial(reduction, times, 1))
shape_rule("Max")(partial(reduction, maximum, None))
shape_rule("Min")(partial(reduction, minimum, None))
shape_rule("All")(partial(reduction, logical_and, True))
shape_rule("Any")(partial(reduction, logical_or, False))


@shape_rule("ArgMax ArgMin")
def arg_extremum(attrs: Attrs, x: Fact, dimension: Fact) -> Fact:
    if x.shape is None:
        return UNKNOWN
    axis = integer(dimension)
    if axis is None:
        return Fact(with_rank(None, len(x.shape) - 1))
    return Fact(without_dim(x.shape, positive_axis(axis, len(x.shape))))


def _reduction(
    op: str,
    dtypes: frozenset[int],
    function: Callable[[Array, tuple[int, ...]], Array],
    exact_if: Callable[..., bool] | None = None,
) -> None:
    @evaluator(op, dtypes, computes=True, exact_if=exact_if)
    def reduce(attrs: Attrs, x: Array, reduction_indices: Array) -> Array:
        require(reduction_indices.ndim <= 1)
        axes = distinct_axes(read_integers(reduction_indices.reshape(-1)), x.ndim)
        # With nothing to combine the kernel copies, which keeps a -0.
        reduced = x if _reduced(x.shape, axes, keep_dims=True) == x.shape else function(x, axes)
        return reduced.reshape(numbers(_reduced(x.shape, axes, attrs["keep_dims"])))


def _product(x: Array, axes: Axes) -> Array:
    require_safe_product(x, axes)
    return x.prod(axes, x.dtype)


def _mean(x: Array, axes: tuple[int, ...]) -> Array:
    count = math.prod(x.shape[axis] for axis in axes)
    if not is_integral(x):
        return add_up(x, axes) / x.dtype.type(count)
    # Releases of TensorFlow differ in how wide an integer they add up in.
    require(count and (np.abs(x.astype(np.float64)).sum(axes) < np.iinfo(x.dtype).max).all())
    total = x.sum(axes, x.dtype)
    return (np.sign(total) * (np.abs(total) // count)).astype(x.dtype)  # numpy 1 widens a scalar


def _extremum(function: np.ufunc, x: Array, axes: tuple[int, ...]) -> Array:
    is_maximum = function is np.maximum
    if is_integral(x):
        limits = np.iinfo(x.dtype)
        return function.reduce(x, axes, initial=limits.min if is_maximum else limits.max)
    require(not is_negative_zero(x).any())  # which zero wins depends on the order
    return function.reduce(x, axes, initial=-math.inf if is_maximum else math.inf)


_reduction("Sum", ACCUMULATED, add_up, exact_if=sums_exactly)
_reduction("Prod", ACCUMULATED, _product, exact_if=multiplies_exactly)
_reduction("Mean", ACCUMULATED, _mean, exact_if=sums_exactly)
_reduction("Max", REALS, partial(_extremum, np.maximum))
_reduction("Min", REALS, partial(_extremum, np.minimum))
_reduction("All", frozenset({BOOL}), np.logical_and.reduce)
_reduction("Any", frozenset({BOOL}), np.logical_or.reduce)


def _position(function: Callable[[Array, int], Array], attrs: Attrs, x: Array, dimension: Array) -> Array:
    """The first of equals wins. The kernel starts from the finite limit, so it can overlook infinities and NaN."""
    require(attrs["output_type"] in INDICES and (is_integral(x) or np.isfinite(x).all()))
    return function(x, positive_axis(read_integer(dimension), x.ndim)).astype(to_numpy(attrs["output_type"]))


evaluator("ArgMax", REALS | {BOOL}, computes=True)(partial(_position, np.argmax))
evaluator("ArgMin", REALS | {BOOL}, computes=True)(partial(_position, np.argmin))


def _scan(function: np.ufunc, attrs: Attrs, x: Array, dimension: Array) -> Array:
    axis = positive_axis(read_integer(dimension), x.ndim)
    if not x.size:
        return x
    (require_safe_sum if function is np.add else require_safe_product)(x, axis)
    step = -1 if attrs["reverse"] else 1
    rows = x.swapaxes(0, axis)[::step]
    start = np.full((1, *rows.shape[1:]), function.identity, x.dtype)
    totals = function.accumulate(np.concatenate([start, rows]), dtype=x.dtype)
    return (totals[:-1] if attrs["exclusive"] else totals[1:])[::step].swapaxes(0, axis)


evaluator("Cumsum", ACCUMULATED, computes=True, exact_if=sums_exactly)(partial(_scan, np.add))
evaluator("Cumprod", ACCUMULATED, computes=True, exact_if=multiplies_exactly)(partial(_scan, np.multiply))
