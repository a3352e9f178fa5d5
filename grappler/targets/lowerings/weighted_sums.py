"""Resizing and local response norms as weighted sums. Their weights are more than a rule may add."""

from contextlib import suppress
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from grappler.graph.core import Graph
from grappler.rewrite.context import Context
from grappler.rewrite.expressions import Expression
from grappler.rewrite.language import Decline, op
from grappler.rewrite.replacements import Unavailable
from grappler.rewrite.rule_set import Answer
from grappler.rewrite.views import Node
from grappler.schema import dtypes
from grappler.schema.dtypes import Array
from grappler.targets.lowerings.spellings import Spellings
from grappler.targets.lowerings.writer import Writer

WEIGHTED_SUMS = Spellings()

MAX_SIDE = 1 << 16
MAX_NORMED_CHANNELS = 1024
_OPEN_SHAPE = Decline("its sizes are not known (see --shape)")
_CUBIC_STEPS = 1024  # TensorFlow rounds a position to this part of a pixel


@dataclass(frozen=True)
class WeightedSums:
    ops: frozenset[str]  # those that the converter lacks or gets wrong
    name: str = "lower_weighted_sums"

    def run(self, graph: Graph, context: Context) -> Graph:
        if not graph.with_ops(self.ops):
            return graph
        writer = Writer(graph, context)
        for node in writer.nodes(self.ops):
            rule = f"spell_out_{node.op}"
            if isinstance(answer := WEIGHTED_SUMS[node.op](node), Decline):
                context.trace.stays(writer.edit, node.index, answer.reason, despite=rule)
                continue
            with suppress(Unavailable):
                writer.replace(node, answer)
                writer.count(rule, node)
        return writer.edit.commit()


class _Taps(NamedTuple):
    """A row for each new pixel along one axis."""

    pixels: Array  # the old ones that it is made of; they may lie outside
    weights: Array


@WEIGHTED_SUMS.of("ResizeBicubic ResizeArea")
def _resize(node: Node) -> Answer:
    """Of gathered rows, and then of columns."""
    images, size = node.inputs
    if images.shape is None or len(images.shape) != 4 or size.value is None or size.shape != (2,):
        return _OPEN_SHAPE
    resized: Expression = images if node.attrs["T"] == dtypes.FLOAT else op.Cast(images, DstT="float32")
    for axis, n_new in enumerate(size.value.tolist(), 1):
        if (n_old := images.shape[axis]) is None:
            return _OPEN_SHAPE
        if not 0 < min(n_old, n_new) <= max(n_old, n_new) <= MAX_SIDE:
            return Decline(f"a side is empty, or longer than {MAX_SIDE:,}")
        corners = node.attrs["align_corners"] and n_new > 1
        scale = np.float32(n_old - corners) / np.float32(n_new - corners)
        if node.op == "ResizeBicubic":
            pixels, weights = _cubic(n_old, n_new, scale, node.attrs["half_pixel_centers"])
        elif scale:
            pixels, weights = _areas(n_new, scale)
        else:
            return Decline("its areas are empty")
        taps = op.GatherV2(resized, pixels.clip(0, n_old - 1).astype(np.int32), axis)
        resized = op.Sum(taps * weights.astype(np.float32).reshape(*weights.shape, *[1] * (3 - axis)), axis + 1)
    return resized


def _cubic(n_old: int, n_new: int, scale: np.float32, has_half_pixels: bool) -> _Taps:
    """Keys' kernel. With half pixels, what lies outside counts for nothing; else the edge repeats."""
    shift, a = (np.float32(0.5), -0.5) if has_half_pixels else (np.float32(0), -0.75)
    centers = (np.arange(n_new, dtype=np.float32)[:, None] + shift) * scale - shift
    floors, offsets = np.floor(centers), np.arange(-1, 3)
    d = np.abs(np.rint((centers - floors) * _CUBIC_STEPS) / _CUBIC_STEPS - offsets)
    pixels = floors + offsets
    weights = np.where(d <= 1, ((a + 2) * d - (a + 3)) * d * d + 1, a * (((d - 5) * d + 8) * d - 4))
    if has_half_pixels:
        weights = weights * ((pixels >= 0) & (pixels < n_old))
        weights /= weights.sum(1, keepdims=True)
    return _Taps(pixels, weights)


def _areas(n_new: int, scale: np.float32) -> _Taps:
    edges = np.arange(n_new + 1, dtype=np.float32)[:, None] * scale
    starts, ends = edges[:-1], edges[1:]
    pixels = np.floor(starts) + np.arange(int((np.ceil(ends) - np.floor(starts)).max()))
    overlaps = (np.minimum(pixels + 1, ends) - np.maximum(pixels, starts)).clip(0)
    return _Taps(np.where(overlaps > 0, pixels, pixels[:, :1]), overlaps / scale)


@WEIGHTED_SUMS.of("LRN")
def _response_norm(node: Node) -> Answer:
    """A convolution sums the squares of the channels nearby."""
    (x,), attrs = node.inputs, node.attrs
    if x.shape is None or len(x.shape) != 4 or not (depth := x.shape[3]):
        return _OPEN_SHAPE
    if attrs["T"] != dtypes.FLOAT or depth > MAX_NORMED_CHANNELS:
        return Decline("its numbers are no float32, or it has too many channels")
    channels = np.arange(depth)
    band = (np.abs(channels[:, None] - channels) <= attrs["depth_radius"]).astype(np.float32)[None, None]
    sums = op.Conv2D(x * x, band, strides=[1] * 4, padding="VALID")
    return x * op.Pow(attrs["bias"] + attrs["alpha"] * sums, -attrs["beta"])
