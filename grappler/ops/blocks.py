"""Ops that move blocks of an image into its batch or its channels, and back."""

import math

import numpy as np

from grappler.ops.data_formats import by_role, has_channels_first, laid_out
from grappler.ops.dims import Dims, as_dim, chain, minus, plus, product, quotient, times, with_rank
from grappler.ops.elements import as_shape
from grappler.ops.facts import Attrs, Dim, Fact, NotModelled, Shape
from grappler.ops.operands import REALS, read_sizes, require
from grappler.ops.reshaping import total_margins
from grappler.ops.table import evaluator, shape_rule
from grappler.schema.dtypes import Array

_MAX_BLOCKED_AXES = 4  # the kernels are compiled for no more


def _blocked(x: Fact, block_shape: Fact) -> tuple[Dim, Dims, Dims, Shape]:
    """The batch size, the blocked dimensions, their blocks, and the remaining dimensions."""
    blocks = as_shape(block_shape)
    if x.shape is None or blocks is None:
        raise NotModelled("the rank is unknown")
    end = 1 + len(blocks)
    return x.shape[0], with_rank(x.shape[1:end], len(blocks)), blocks, x.shape[end:]


@shape_rule("SpaceToBatchND")
def space_to_batch(attrs: Attrs, x: Fact, block_shape: Fact, paddings: Fact) -> Fact:
    batch, spatial, blocks, rest = _blocked(x, block_shape)
    padded = map(plus, spatial, total_margins(paddings, len(blocks)))
    return Fact(chain((product([batch, *blocks]), *map(quotient, padded, blocks)), rest))


@shape_rule("BatchToSpaceND")
def batch_to_space(attrs: Attrs, x: Fact, block_shape: Fact, crops: Fact) -> Fact:
    batch, spatial, blocks, rest = _blocked(x, block_shape)
    cropped = map(as_dim, map(minus, map(times, spatial, blocks), total_margins(crops, len(blocks))))
    return Fact(chain((quotient(batch, product(blocks)), *cropped), rest))


def _read_blocks(x: Array, block_shape: Array, margins: Array) -> tuple[list[int], list[list[int]]]:
    blocks = read_sizes(block_shape)
    require(x.size and 0 < len(blocks) < x.ndim and len(blocks) <= _MAX_BLOCKED_AXES and min(blocks) > 0)
    require(margins.shape == (len(blocks), 2))
    return blocks, [read_sizes(pair) for pair in margins]


def _blocks_first(n_blocked: int, rank: int) -> list[int]:
    """Permutes (batch, size, block, size, block, ..., rest) to (block, block, ..., batch, size, size, ..., rest)."""
    end = 1 + 2 * n_blocked
    return [*range(2, end, 2), 0, *range(1, end, 2), *range(end, rank)]


@evaluator("SpaceToBatchND", REALS)
def compute_space_to_batch(attrs: Attrs, x: Array, block_shape: Array, paddings: Array) -> Array:
    blocks, margins = _read_blocks(x, block_shape, paddings)
    rest = x.shape[1 + len(blocks) :]
    axes = zip(x.shape[1:], margins, blocks, strict=False)
    sizes, remainders = zip(*[divmod(size + sum(pair), block) for size, pair, block in axes], strict=True)
    require(not any(remainders))
    padded = np.pad(x, [[0, 0], *margins, *[[0, 0]] * len(rest)])
    split = padded.reshape(len(x), *[n for pair in zip(sizes, blocks, strict=True) for n in pair], *rest)
    return split.transpose(_blocks_first(len(blocks), split.ndim)).reshape(-1, *sizes, *rest)


@evaluator("BatchToSpaceND", REALS)
def compute_batch_to_space(attrs: Attrs, x: Array, block_shape: Array, crops: Array) -> Array:
    blocks, margins = _read_blocks(x, block_shape, crops)
    batch, sizes = len(x) // math.prod(blocks), [size * block for size, block in zip(x.shape[1:], blocks, strict=False)]
    split = x.reshape(*blocks, batch, *x.shape[1:])
    joined = split.transpose(np.argsort(_blocks_first(len(blocks), split.ndim)))
    kept = [slice(before, size - after) for size, (before, after) in zip(sizes, margins, strict=True)]
    require(all(part.start <= part.stop for part in kept))
    kept.insert(0, slice(batch))
    return joined.reshape(batch, *sizes, *x.shape[1 + len(blocks) :])[tuple(kept)]


@shape_rule("SpaceToDepth")
def space_to_depth(attrs: Attrs, x: Fact) -> Fact:
    block, channels_first = attrs["block_size"], has_channels_first(attrs)
    batch, spatial, channels = by_role(with_rank(x.shape, 4), channels_first)
    return laid_out(batch, [quotient(dim, block) for dim in spatial], as_dim(times(channels, block**2)), channels_first)


@shape_rule("DepthToSpace")
def depth_to_space(attrs: Attrs, x: Fact) -> Fact:
    block, channels_first = attrs["block_size"], has_channels_first(attrs)
    batch, spatial, channels = by_role(with_rank(x.shape, 4), channels_first)
    return laid_out(batch, [as_dim(times(dim, block)) for dim in spatial], quotient(channels, block**2), channels_first)


def _read_block_size(attrs: Attrs, x: Array) -> int:
    require(x.size and attrs["block_size"] > 1 and not has_channels_first(attrs))
    return int(attrs["block_size"])


@evaluator("SpaceToDepth", REALS)
def compute_space_to_depth(attrs: Attrs, x: Array) -> Array:
    block, (batch, height, width, channels) = _read_block_size(attrs, x), x.shape
    split = x.reshape(batch, height // block, block, width // block, block, channels)
    return split.swapaxes(2, 3).reshape(batch, height // block, width // block, -1)


@evaluator("DepthToSpace", REALS)
def compute_depth_to_space(attrs: Attrs, x: Array) -> Array:
    block, (batch, height, width, _) = _read_block_size(attrs, x), x.shape
    split = x.reshape(batch, height, width, block, block, -1)
    return split.swapaxes(2, 3).reshape(batch, height * block, width * block, -1)
