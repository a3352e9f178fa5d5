"""Where the batch, spatial and channel dimensions are in each data format."""

from collections.abc import Iterable
from typing import TypeVar

from grappler.ops.facts import Attrs, Dim, Fact, NotModelled
from grappler.ops.groups import CHANNELS_FIRST

_T = TypeVar("_T")


def has_channels_first(attrs: Attrs) -> bool:
    data_format = attrs.get("data_format", b"NHWC")
    if data_format not in CHANNELS_FIRST:
        raise NotModelled(f"data format {data_format} is not modelled")
    return CHANNELS_FIRST[data_format]


def channel_axis(attrs: Attrs, rank: int) -> int:
    """For the bias ops, which take any rank that leaves room for a batch."""
    channels_first = has_channels_first(attrs)
    if rank < (3 if channels_first else 2):
        raise NotModelled("too few dimensions")
    return 1 if channels_first else rank - 1


def by_role(values: tuple[_T, ...], channels_first: bool) -> tuple[_T, tuple[_T, ...], _T]:
    """One value per dimension, as (batch, spatial, channels)."""
    return (values[0], values[2:], values[1]) if channels_first else (values[0], values[1:-1], values[-1])


def laid_out(batch: Dim, spatial: Iterable[Dim], channels: Dim, channels_first: bool) -> Fact:
    return Fact((batch, channels, *spatial) if channels_first else (batch, *spatial, channels))
