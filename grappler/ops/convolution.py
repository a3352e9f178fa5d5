"""Ops that slide a window over images or volumes, and their gradients."""

import math
from collections.abc import Sequence

import numpy as np

from grappler.ops.accumulation import never_rounds
from grappler.ops.data_formats import by_role, has_channels_first, laid_out
from grappler.ops.dims import as_dim, dim_at, merge_dim, numbers, times, with_rank
from grappler.ops.elements import as_shape, integers
from grappler.ops.facts import Attrs, Dim, Fact, NotModelled
from grappler.ops.linalg import multiply
from grappler.ops.operands import WIDE_FLOATS, require
from grappler.ops.table import evaluator, shape_rule
from grappler.schema.dtypes import Array

_SLOWNESS = 256  # each window is copied, so this bounds the memory too


def _n_windows(size: Dim, window: Dim, stride: int, dilation: int, padding: int | None) -> Dim:
    """How often the window fits. `padding` is the total of both sides, or None for SAME."""
    if padding is None:
        span = 1
    elif isinstance(window, int):
        span = (window - 1) * dilation + 1 - padding
    else:
        return None
    if isinstance(size, int):
        return as_dim((size - span) // stride + 1)
    return size if span == stride == 1 else None


def _slid(attrs: Attrs, x: Fact, window: Sequence[Dim], strides: tuple[int, ...], channels: Dim) -> Fact:
    """The output of a window with one size per spatial dimension."""
    rank, channels_first = len(window) + 2, has_channels_first(attrs)
    paddings = (None if attrs["padding"] == b"SAME" else 0,) * rank
    if attrs["padding"] == b"EXPLICIT":
        sides = attrs["explicit_paddings"]
        paddings = tuple(map(sum, zip(sides[::2], sides[1::2], strict=True)))
    dilations = attrs.get("dilations", (1,) * rank)
    batch, sizes, _ = by_role(with_rank(x.shape, rank), channels_first)
    settings = [by_role(values, channels_first)[1] for values in (strides, dilations, paddings)]
    spatial = [_n_windows(*axis) for axis in zip(sizes, window, *settings, strict=True)]
    return laid_out(batch, spatial, channels, channels_first)


@shape_rule("Conv2D Conv3D")
def convolve(attrs: Attrs, x: Fact, filters: Fact) -> Fact:
    kernel = with_rank(filters.shape, len(attrs["strides"]))
    return _slid(attrs, x, kernel[:-2], attrs["strides"], kernel[-1])


@shape_rule("_FusedConv2D")
def convolve_fused(attrs: Attrs, x: Fact, filters: Fact, *others: Fact) -> Fact:
    if attrs["filter_format"] != b"HWIO":
        raise NotModelled("filters in another order are not modelled")
    return convolve(attrs, x, filters)


@shape_rule("DepthwiseConv2dNative")
def convolve_depthwise(attrs: Attrs, x: Fact, filters: Fact) -> Fact:
    if set(attrs["dilations"]) != {1}:
        raise NotModelled("the kernels ignore dilations, which TensorFlow's shape function does not")
    kernel = with_rank(filters.shape, 4)
    depth = merge_dim(by_role(with_rank(x.shape, 4), has_channels_first(attrs))[2], kernel[2])
    return _slid(attrs, x, kernel[:2], attrs["strides"], times(depth, kernel[3]))


def _windows(attrs: Attrs, x: Array, filters: Array) -> Array:
    """With the axes (batch, *positions, places in a window, channels)."""
    rank, strides, dilations = x.ndim, attrs["strides"], attrs["dilations"]
    require(x.size and filters.size and not has_channels_first(attrs) and x.shape[-1] == filters.shape[-2])
    require(min(*strides, *dilations) > 0 and {strides[0], strides[-1], dilations[0], dilations[-1]} == {1})
    require(max(*strides, *dilations) < 2**31)
    sides = attrs.get("explicit_paddings", ())
    require(min(sides, default=0) >= 0 and not any(sides[:2] + sides[-2:]))
    require(bool(sides) == (attrs["padding"] == b"EXPLICIT"))
    shape = numbers(convolve(attrs, Fact(x.shape), Fact(filters.shape)).shape)
    require(all(shape))
    places: list[Array | slice] = [slice(None)]
    for axis in range(1, rank - 1):
        starts, steps = np.arange(shape[axis]) * strides[axis], np.arange(filters.shape[axis - 1]) * dilations[axis]
        overhang = starts[-1] + steps[-1] + 1 - x.shape[axis]
        require(overhang >= -1 or rank == 4 or attrs["padding"] != b"SAME")  # some kernels would skip the first rows
        before = sides[2 * axis] if sides else max(0, overhang) // 2
        along = np.clip(starts[:, None] + steps - before, -1, x.shape[axis])  # both ends mean the padding
        places.append(np.expand_dims(along, [i for i in range(2 * (rank - 2)) if i % (rank - 2) != axis - 1]))
    padded = np.pad(x, [(0, 0), *[(0, 1)] * (rank - 2), (0, 0)])
    return padded[tuple(places)].reshape(*shape[:-1], -1, x.shape[-1])


def _is_exact(x: Array, filters: Array) -> bool:
    return never_rounds(float(np.abs(x).max(initial=0)) * np.abs(filters).sum(dtype=np.float64), x, filters)


@evaluator("Conv2D Conv3D", WIDE_FLOATS, computes=True, exact_if=_is_exact, slowness=_SLOWNESS)
def compute_convolution(attrs: Attrs, x: Array, filters: Array) -> Array:
    require(x.ndim == 4 or set(attrs["dilations"]) == {1})
    windows, n_terms = _windows(attrs, x, filters), math.prod(filters.shape[:-1])
    return multiply(windows.reshape(-1, n_terms), filters.reshape(n_terms, -1)).reshape(*windows.shape[:-2], -1)


@evaluator("DepthwiseConv2dNative", WIDE_FLOATS, computes=True, exact_if=_is_exact, slowness=_SLOWNESS)
def compute_depthwise_convolution(attrs: Attrs, x: Array, filters: Array) -> Array:
    require(x.ndim == 4 and set(attrs["dilations"]) == {1} and attrs["strides"][1] == attrs["strides"][2])
    windows = _windows(attrs, x, filters)
    by_channel = windows.reshape(-1, *windows.shape[-2:]).transpose(2, 0, 1)
    products = multiply(by_channel, filters.reshape(-1, *filters.shape[-2:]).swapaxes(0, 1))
    return products.swapaxes(0, 1).reshape(*windows.shape[:-2], -1)


def _pooled(attrs: Attrs, x: Fact, ksize: tuple[int, ...], strides: tuple[int, ...]) -> Fact:
    channels_first = has_channels_first(attrs)
    batch_window, window, channel_window = by_role(ksize, channels_first)
    if (batch_window, channel_window, *by_role(strides, channels_first)[::2]) != (1, 1, 1, 1):
        raise NotModelled("pooling across the batch or the channels is not modelled")
    return _slid(attrs, x, window, strides, by_role(with_rank(x.shape, len(ksize)), channels_first)[2])


@shape_rule("AvgPool AvgPool3D MaxPool MaxPool3D")
def pool(attrs: Attrs, x: Fact) -> Fact:
    return _pooled(attrs, x, attrs["ksize"], attrs["strides"])


@shape_rule("MaxPoolWithArgmax")
def pool_with_argmax(attrs: Attrs, x: Fact) -> list[Fact]:
    return [pool(attrs, x)] * 2


@shape_rule("MaxPoolV2")
def pool_by_inputs(attrs: Attrs, x: Fact, ksize: Fact, strides: Fact) -> Fact:
    window, steps = integers(ksize), integers(strides)
    return Fact((None,) * 4) if window is None or steps is None else _pooled(attrs, x, window, steps)


@shape_rule("AvgPool3DGrad AvgPoolGrad Conv3DBackpropInputV2 DepthwiseConv2dNativeBackpropInput")
def gradient_of_given_shape(attrs: Attrs, sizes: Fact, *rest: Fact) -> Fact:
    return Fact(with_rank(as_shape(sizes), len(attrs["strides"])))


@shape_rule("Conv2DBackpropInput")
def convolve_transposed(attrs: Attrs, sizes: Fact, filters: Fact, gradient: Fact) -> Fact:
    given = as_shape(sizes)
    if given is None or len(given) != 2:
        return Fact(with_rank(given, 4))
    # Only the height and the width are given.
    return laid_out(dim_at(gradient.shape, 0), given, dim_at(filters.shape, 2), has_channels_first(attrs))


@shape_rule("Conv2DBackpropFilter Conv3DBackpropFilterV2 DepthwiseConv2dNativeBackpropFilter")
def filter_gradient(attrs: Attrs, x: Fact, sizes: Fact, gradient: Fact) -> Fact:
    return gradient_of_given_shape(attrs, sizes)


@shape_rule("MaxPool3DGrad MaxPoolGrad")
def max_pool_gradient(attrs: Attrs, x: Fact, pooled: Fact, gradient: Fact) -> Fact:
    return Fact(with_rank(x.shape, len(attrs["strides"])))
