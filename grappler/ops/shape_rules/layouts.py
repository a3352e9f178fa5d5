"""Where the batch, spatial and channel dimensions are in each data format."""

from collections.abc import Iterable
from typing import TypeVar

from grappler.ops.facts import Attrs, Dim, Fact

_T = TypeVar("_T")

_CHANNELS_FIRST = {b"NHWC": False, b"NDHWC": False, b"NCHW": True, b"NCDHW": True}


def has_channels_first(attrs: Attrs) -> bool:
    data_format = attrs.get("data_format", b"NHWC")
    if data_format not in _CHANNELS_FIRST:
        raise ValueError(f"data format {data_format} is not modelled")
    return _CHANNELS_FIRST[data_format]


def by_role(values: tuple[_T, ...], channels_first: bool) -> tuple[_T, tuple[_T, ...], _T]:
    """One value per dimension, as (batch, spatial, channels)."""
    return (values[0], values[2:], values[1]) if channels_first else (values[0], values[1:-1], values[-1])


def laid_out(batch: Dim, spatial: Iterable[Dim], channels: Dim, channels_first: bool) -> Fact:
    return Fact((batch, channels, *spatial) if channels_first else (batch, *spatial, channels))
