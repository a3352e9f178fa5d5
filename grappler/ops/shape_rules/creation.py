"""Ops that make a tensor of a given shape: filled, counted or random."""

from functools import partial

from grappler.ops.facts import UNKNOWN, Attrs, Dim, Fact, Shape
from grappler.ops.shape_rules.dims import chain, dim_at, n_elements, positive_axis
from grappler.ops.shape_rules.elements import TRACKED_DTYPES, as_shape, as_size, fitted, holding, scalar
from grappler.ops.shape_rules.table import always_shaped, rule, shaped_like_input
from grappler.schema.dtypes import BOOL

shaped_like_input(0, "RandomShuffle")
always_shaped([(1,), (2,)], "StatelessRandomGetKeyCounter")
always_shaped([()], "StatelessRandomGetAlg Timestamp")


def _filled(shape: Shape, value: Dim) -> Fact:
    return holding(shape, (value for _ in range(n_elements(shape) or 0)))


@rule("Fill")
def fill(attrs: Attrs, dims: Fact, value: Fact) -> Fact:
    shape = as_shape(dims)
    return Fact(shape) if value.elements is None else _filled(shape, scalar(value))


def filled_like(value: int, attrs: Attrs, x: Fact) -> Fact:
    if attrs["T"] not in TRACKED_DTYPES:
        return Fact(x.shape)
    return _filled(x.shape, bool(value) if attrs["T"] == BOOL else value)


rule("ZerosLike")(partial(filled_like, 0))
rule("OnesLike")(partial(filled_like, 1))


@rule("Range")
def count(attrs: Attrs, start: Fact, limit: Fact, delta: Fact) -> Fact:
    first, stop, step = scalar(start), scalar(limit), scalar(delta)
    if not (isinstance(first, int) and isinstance(stop, int) and isinstance(step, int)):
        return Fact((as_size(limit) if first == 0 and step == 1 else None,))
    span = stop - first
    if span * step < 0 or fitted(abs(span) + abs(step), attrs["Tidx"]) is None:
        raise ValueError("the range runs the wrong way, or its length may overflow")
    return holding((-(-span // step),), range(first, stop, step))


@rule("LinSpace")
def lin_space(attrs: Attrs, start: Fact, stop: Fact, num: Fact) -> Fact:
    return Fact((as_size(num),))


@rule("OneHot")
def one_hot(attrs: Attrs, indices: Fact, depth: Fact, on: Fact, off: Fact) -> Fact:
    if indices.shape is None:
        return UNKNOWN
    axis = positive_axis(attrs["axis"], len(indices.shape) + 1)
    return Fact(chain(indices.shape[:axis], (as_size(depth),), indices.shape[axis:]))


@rule("""
    Empty ParameterizedTruncatedNormal RandomStandardNormal RandomUniform RandomUniformInt StatelessRandomNormal
    StatelessRandomNormalV2 StatelessRandomUniform StatelessRandomUniformInt StatelessRandomUniformIntV2
    StatelessRandomUniformV2 StatelessTruncatedNormal StatelessTruncatedNormalV2 TruncatedNormal
""")
def of_given_shape(attrs: Attrs, shape: Fact, *parameters: Fact) -> Fact:
    return Fact(as_shape(shape))


@rule("RandomGamma RandomPoissonV2")
def samples_per_parameter(attrs: Attrs, shape: Fact, parameter: Fact) -> Fact:
    return Fact(chain(as_shape(shape), parameter.shape))


@rule("Multinomial StatelessMultinomial")
def multinomial(attrs: Attrs, logits: Fact, n_samples: Fact, *seed: Fact) -> Fact:
    return Fact((dim_at(logits.shape, 0), as_size(n_samples)))


@rule("LogUniformCandidateSampler UniformCandidateSampler")
def candidate_sampler(attrs: Attrs, true_classes: Fact) -> list[Fact]:
    sampled = Fact((attrs["num_sampled"],))
    return [sampled, Fact((dim_at(true_classes.shape, 0), attrs["num_true"])), sampled]
