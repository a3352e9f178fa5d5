"""Ops that make a tensor of a given shape: filled, counted or random."""

import math
from functools import partial

import numpy as np

from grappler.ops.accumulation import never_rounds
from grappler.ops.dims import chain, dim_at, n_elements, positive_axis
from grappler.ops.elements import as_shape, as_size, fitted, holding, scalar
from grappler.ops.facts import TRACKED_TYPES, UNKNOWN, Attrs, Dim, Fact, NotModelled, Shape
from grappler.ops.operands import (
    INDICES,
    NUMBERS,
    WIDE_FLOATS,
    is_integral,
    read_integer,
    read_sizes,
    require,
    require_alike,
    zeros,
)
from grappler.ops.table import always_shaped, evaluator, shape_rule, shaped_like_input
from grappler.schema.dtypes import BOOL, Array

# No shape rule can predict the length of a range of floats, so the caller cannot bound it.
_MAX_FLOAT_RANGE_LENGTH = 1 << 20


shaped_like_input(0, "RandomShuffle")
always_shaped([()], "StatelessRandomGetAlg Timestamp")


def _filled(shape: Shape, value: Dim) -> Fact:
    return holding(shape, (value for _ in range(n_elements(shape) or 0)))


@shape_rule("Fill")
def fill(attrs: Attrs, dims: Fact, value: Fact) -> Fact:
    shape = as_shape(dims)
    return Fact(shape) if value.elements is None else _filled(shape, scalar(value))


@evaluator("Fill", operand=1)
def compute_fill(attrs: Attrs, dims: Array, value: Array) -> Array:
    require(value.ndim == 0)
    return np.full(read_sizes(dims), value, value.dtype)


def filled_like(value: int, attrs: Attrs, x: Fact) -> Fact:
    if attrs["T"] not in TRACKED_TYPES:
        return Fact(x.shape)
    return _filled(x.shape, bool(value) if attrs["T"] == BOOL else value)


shape_rule("ZerosLike")(partial(filled_like, 0))
shape_rule("OnesLike")(partial(filled_like, 1))


@shape_rule("Range")
def count(attrs: Attrs, start: Fact, limit: Fact, delta: Fact) -> Fact:
    first, stop, step = scalar(start), scalar(limit), scalar(delta)
    if not (isinstance(first, int) and isinstance(stop, int) and isinstance(step, int)):
        return Fact((as_size(limit) if first == 0 and step == 1 else None,))
    span = stop - first
    if span * step < 0 or fitted(abs(span) + abs(step), attrs["Tidx"]) is None:
        raise NotModelled("the range runs the wrong way, or its length may overflow")
    return holding((-(-span // step),), range(first, stop, step))


def _counts_exactly(start: Array, limit: Array, delta: Array) -> bool:
    """Some kernels multiply the step, and others add it again and again."""
    return never_rounds(np.abs(start).sum() + np.abs(limit).sum(), start, delta)


@evaluator("Range", INDICES | WIDE_FLOATS, computes=True, exact_if=_counts_exactly)
def compute_count(attrs: Attrs, start: Array, limit: Array, delta: Array) -> Array:
    require_alike(start, limit, delta)
    first, stop, step = start.item(), limit.item(), delta.item()
    require(start.ndim == 0 and (first <= stop if step > 0 else step < 0 and first >= stop))
    if is_integral(start):
        require(abs(stop - first) + abs(step) <= np.iinfo(start.dtype).max)
        length = len(range(first, stop, step))
    else:
        length = math.ceil(abs((limit - start) / delta))
        # Releases of TensorFlow differ in which of these two they compute.
        require(length == math.ceil(abs(limit / delta - start / delta)) and length <= _MAX_FLOAT_RANGE_LENGTH)
    return start + np.arange(length, dtype=start.dtype) * delta


@shape_rule("LinSpace")
def lin_space(attrs: Attrs, start: Fact, stop: Fact, num: Fact) -> Fact:
    return Fact((as_size(num),))


@shape_rule("OneHot")
def one_hot(attrs: Attrs, indices: Fact, depth: Fact, on: Fact, off: Fact) -> Fact:
    if indices.shape is None:
        return UNKNOWN
    axis = positive_axis(attrs["axis"], len(indices.shape) + 1)
    return Fact(chain(indices.shape[:axis], (as_size(depth),), indices.shape[axis:]))


@evaluator("OneHot", operand=2)
def compute_one_hot(attrs: Attrs, indices: Array, depth: Array, on: Array, off: Array) -> Array:
    require_alike(on, off)
    n_classes = read_integer(depth)
    require(on.ndim == 0 and n_classes >= 0 and attrs["axis"] >= -1)
    axis = positive_axis(attrs["axis"], indices.ndim + 1)
    if indices.size == 0:  # the classes alone could be too many to count out
        return zeros((*indices.shape[:axis], n_classes, *indices.shape[axis:]), on)
    return np.where(np.moveaxis(indices[..., None] == np.arange(n_classes), -1, axis), on, off)


@shape_rule("""
    Empty ParameterizedTruncatedNormal RandomStandardNormal RandomUniform RandomUniformInt StatelessRandomNormal
    StatelessRandomNormalV2 StatelessRandomUniform StatelessRandomUniformInt StatelessRandomUniformIntV2
    StatelessRandomUniformV2 StatelessTruncatedNormal StatelessTruncatedNormalV2 TruncatedNormal
""")
def of_given_shape(attrs: Attrs, shape: Fact, *parameters: Fact) -> Fact:
    return Fact(as_shape(shape))


@shape_rule("RandomGamma RandomPoissonV2")
def samples_per_parameter(attrs: Attrs, shape: Fact, parameter: Fact) -> Fact:
    return Fact(chain(as_shape(shape), parameter.shape))


@shape_rule("Multinomial StatelessMultinomial")
def multinomial(attrs: Attrs, logits: Fact, n_samples: Fact, *seed: Fact) -> Fact:
    return Fact((dim_at(logits.shape, 0), as_size(n_samples)))


@shape_rule("LogUniformCandidateSampler UniformCandidateSampler")
def candidate_sampler(attrs: Attrs, true_classes: Fact) -> list[Fact]:
    sampled = Fact((attrs["num_sampled"],))
    return [sampled, Fact((dim_at(true_classes.shape, 0), attrs["num_true"])), sampled]


@evaluator("ZerosLike")
def compute_zeros_like(attrs: Attrs, x: Array) -> Array:
    return zeros(x.shape, x)


@evaluator("OnesLike", NUMBERS | {BOOL})
def compute_ones_like(attrs: Attrs, x: Array) -> Array:
    return np.ones(x.shape, x.dtype)
