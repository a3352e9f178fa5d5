"""Bias, normalization, softmax and loss ops, and their gradients."""

from grappler.ops.facts import Attrs, Fact, Shape
from grappler.ops.shape_rules.dims import broadcast, dim_at, merge, merge_dim, with_dim, with_rank
from grappler.ops.shape_rules.layouts import has_channels_first
from grappler.ops.shape_rules.table import rule, shaped_like_input

shaped_like_input(0, "LRN LRNGrad LogSoftmax Softmax")


def _with_channels(attrs: Attrs, shape: Shape, per_channel: Fact) -> Shape:
    """The shape, refined by a vector that the kernel checks to have one entry per channel."""
    if shape is None:
        return None
    axis = 1 if has_channels_first(attrs) else len(shape) - 1
    return with_dim(shape, axis, merge_dim(shape[axis], dim_at(per_channel.shape, 0)))


@rule("BiasAdd BiasAddV1")
def bias_add(attrs: Attrs, x: Fact, bias: Fact) -> Fact:
    return Fact(_with_channels(attrs, x.shape, bias))


@rule("BiasAddGrad")
def bias_add_gradient(attrs: Attrs, gradient: Fact) -> Fact:
    return Fact((dim_at(gradient.shape, 1 if has_channels_first(attrs) else -1),))


def _normalized(attrs: Attrs, shape: Shape, scale: Fact, n_statistics: int) -> list[Fact]:
    shape = _with_channels(attrs, shape, scale)
    channels = merge_dim(dim_at(scale.shape, 0), dim_at(shape, 1 if has_channels_first(attrs) else -1))
    return [Fact(shape)] + [Fact((channels,))] * n_statistics


@rule("FusedBatchNorm FusedBatchNormV2 FusedBatchNormV3")
def batch_norm(attrs: Attrs, x: Fact, scale: Fact, *rest: Fact) -> list[Fact]:
    return _normalized(attrs, x.shape, scale, n_statistics=4)


@rule("FusedBatchNormGrad FusedBatchNormGradV2 FusedBatchNormGradV3")
def batch_norm_gradient(attrs: Attrs, gradient: Fact, x: Fact, scale: Fact, *rest: Fact) -> list[Fact]:
    return _normalized(attrs, merge(x.shape, gradient.shape), scale, n_statistics=2)


@rule("SoftmaxCrossEntropyWithLogits")
def cross_entropy(attrs: Attrs, logits: Fact, labels: Fact) -> list[Fact]:
    shape = with_rank(broadcast(logits.shape, labels.shape), 2)
    return [Fact(shape[:1]), Fact(shape)]


@rule("SparseSoftmaxCrossEntropyWithLogits")
def sparse_cross_entropy(attrs: Attrs, logits: Fact, labels: Fact) -> list[Fact]:
    batch, n_classes = with_rank(logits.shape, 2)
    batch = merge_dim(batch, dim_at(labels.shape, 0))
    return [Fact((batch,)), Fact((batch, n_classes))]
