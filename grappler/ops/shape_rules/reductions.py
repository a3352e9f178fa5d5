"""Ops that reduce or scan along axes."""

from functools import partial, reduce

from grappler.ops.facts import UNKNOWN, Attrs, Dim, Fact
from grappler.ops.shape_rules.dims import plus, positive_axis, times, with_rank, without_dim
from grappler.ops.shape_rules.elements import fitted, holding, integer, integers
from grappler.ops.shape_rules.operators import Operator, logical_and, logical_or, maximum, minimum
from grappler.ops.shape_rules.table import always_shaped, rule, shaped_like_input
from grappler.schema.dtypes import BOOL

shaped_like_input(0, "Cumprod Cumsum CumulativeLogsumexp")
always_shaped([()], "L2Loss")


@rule("EuclideanNorm Mean ReduceJoin")
def reduced_shape(attrs: Attrs, x: Fact, reduction_indices: Fact) -> Fact:
    if not x.shape:
        return Fact(x.shape)
    given, keep_dims = integers(reduction_indices), attrs["keep_dims"]
    if given is None:
        return Fact(tuple([1 if dim == 1 else None for dim in x.shape])) if keep_dims else UNKNOWN
    axes = {positive_axis(axis, len(x.shape)) for axis in given}
    if keep_dims:
        return Fact(tuple([1 if axis in axes else dim for axis, dim in enumerate(x.shape)]))
    return Fact(tuple([dim for axis, dim in enumerate(x.shape) if axis not in axes]))


def reduction(operator: Operator, empty: Dim, attrs: Attrs, x: Fact, reduction_indices: Fact) -> Fact:
    """Values are tracked when one is left, which is how shapes get reduced."""
    result = reduced_shape(attrs, x, reduction_indices)
    if x.elements is None or result.shape is None or any(dim != 1 for dim in result.shape):
        return result
    dtype = attrs.get("T", BOOL)
    value = reduce(lambda a, b: fitted(operator(a, b), dtype), x.elements) if x.elements else empty
    return holding(result.shape, [value])


rule("Sum")(partial(reduction, plus, 0))
rule("Prod")(partial(reduction, times, 1))
rule("Max")(partial(reduction, maximum, None))
rule("Min")(partial(reduction, minimum, None))
rule("All")(partial(reduction, logical_and, True))
rule("Any")(partial(reduction, logical_or, False))


@rule("ArgMax ArgMin")
def arg_extremum(attrs: Attrs, x: Fact, dimension: Fact) -> Fact:
    if x.shape is None:
        return UNKNOWN
    axis = integer(dimension)
    if axis is None:
        return Fact(with_rank(None, len(x.shape) - 1))
    return Fact(without_dim(x.shape, positive_axis(axis, len(x.shape))))
