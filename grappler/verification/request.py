"""What to compare, and on which inputs."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any


@dataclass(frozen=True)
class Request:
    """Each field is the option of the same name."""

    fetch: tuple[str, ...]
    feed: tuple[str, ...]
    tags: tuple[str, ...] | None
    signature: tuple[str, ...]
    checkpoint: Path | None
    cut_at: tuple[str, ...]
    bind: Mapping[str, Any]
    shape: Mapping[str, Any]
    rename: Mapping[str, str]
    freeze: bool
    inference: bool
    ema: bool
    state_as_io: bool
    clear_devices: bool
    inputs: Path | Mapping[str, Any] | None
    tolerance: float | None
    weights: str | None
    allow_side_effects: bool
    init_ops: tuple[str, ...] = field(default=(), kw_only=True)  # no option: those of a GrapplerItem
    locate: bool = field(default=False, kw_only=True)  # of `verify` alone
