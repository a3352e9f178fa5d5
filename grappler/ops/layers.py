"""Bias, normalization, softmax and loss ops, and their gradients."""

import numpy as np

from grappler.ops.accumulation import ACCUMULATED, add_up, sums_exactly
from grappler.ops.data_formats import channel_axis, has_channels_first
from grappler.ops.dims import broadcast, dim_at, merge, merge_dim, with_dim, with_rank
from grappler.ops.facts import Attrs, Fact, Shape
from grappler.ops.operands import NUMBERS, WIDE_FLOATS, require, require_same_dtype
from grappler.ops.table import evaluator, never, shape_rule, shaped_like_input
from grappler.schema.dtypes import Array

shaped_like_input(0, "LRN LRNGrad LogSoftmax Softmax")


def _shifted(logits: Array) -> Array:
    """So that the largest of each row is 0. A logit may be -inf, as those that a mask hides are."""
    require(logits.ndim and logits.size and np.isfinite(largest := logits.max(-1, keepdims=True)).all())
    return logits - largest


def _row_sums(x: Array) -> Array:
    return x.sum(-1, np.float64, keepdims=True).astype(x.dtype)


@evaluator("Softmax", WIDE_FLOATS, computes=True, exact_if=never)
def compute_softmax(attrs: Attrs, logits: Array) -> Array:
    exponentials = np.exp(_shifted(logits))
    return exponentials / _row_sums(exponentials)


@evaluator("LogSoftmax", WIDE_FLOATS, computes=True, exact_if=never)
def compute_log_softmax(attrs: Attrs, logits: Array) -> Array:
    shifted = _shifted(logits)
    return shifted - np.log(_row_sums(np.exp(shifted)))


def _with_channels(attrs: Attrs, shape: Shape, per_channel: Fact) -> Shape:
    """The shape, refined by a vector that the kernel checks to have one entry per channel."""
    if shape is None:
        return None
    axis = 1 if has_channels_first(attrs) else len(shape) - 1
    return with_dim(shape, axis, merge_dim(shape[axis], dim_at(per_channel.shape, 0)))


@shape_rule("BiasAdd BiasAddV1")
def bias_add(attrs: Attrs, x: Fact, bias: Fact) -> Fact:
    return Fact(_with_channels(attrs, x.shape, bias))


@evaluator("BiasAdd", NUMBERS, computes=True)
def compute_bias_add(attrs: Attrs, x: Array, bias: Array) -> Array:
    require_same_dtype(x, bias)
    axis = channel_axis(attrs, x.ndim)
    require(bias.shape == (x.shape[axis],))
    return x + bias.reshape(bias.shape + (1,) * (x.ndim - 1 - axis))


@shape_rule("BiasAddGrad")
def bias_add_gradient(attrs: Attrs, gradient: Fact) -> Fact:
    return Fact((dim_at(gradient.shape, 1 if has_channels_first(attrs) else -1),))


@evaluator("BiasAddGrad", ACCUMULATED, computes=True, exact_if=sums_exactly)
def compute_bias_add_gradient(attrs: Attrs, gradient: Array) -> Array:
    channels = channel_axis(attrs, gradient.ndim)
    return add_up(gradient, tuple([axis for axis in range(gradient.ndim) if axis != channels]))


def _normalized(attrs: Attrs, shape: Shape, scale: Fact, n_statistics: int) -> list[Fact]:
    shape = _with_channels(attrs, shape, scale)
    channels = merge_dim(dim_at(scale.shape, 0), dim_at(shape, 1 if has_channels_first(attrs) else -1))
    return [Fact(shape)] + [Fact((channels,))] * n_statistics


@shape_rule("FusedBatchNorm FusedBatchNormV2 FusedBatchNormV3")
def batch_norm(attrs: Attrs, x: Fact, scale: Fact, *rest: Fact) -> list[Fact]:
    return _normalized(attrs, x.shape, scale, n_statistics=4)


@shape_rule("FusedBatchNormGrad FusedBatchNormGradV2 FusedBatchNormGradV3")
def batch_norm_gradient(attrs: Attrs, gradient: Fact, x: Fact, scale: Fact, *rest: Fact) -> list[Fact]:
    return _normalized(attrs, merge(x.shape, gradient.shape), scale, n_statistics=2)


@shape_rule("SoftmaxCrossEntropyWithLogits")
def cross_entropy(attrs: Attrs, logits: Fact, labels: Fact) -> list[Fact]:
    shape = with_rank(broadcast(logits.shape, labels.shape), 2)
    return [Fact(shape[:1]), Fact(shape)]


@shape_rule("SparseSoftmaxCrossEntropyWithLogits")
def sparse_cross_entropy(attrs: Attrs, logits: Fact, labels: Fact) -> list[Fact]:
    batch, n_classes = with_rank(logits.shape, 2)
    batch = merge_dim(batch, dim_at(labels.shape, 0))
    return [Fact((batch,)), Fact((batch, n_classes))]
