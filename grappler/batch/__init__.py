"""Optimize many models, on this machine or on a Dask cluster. docs/batch.md is the manual.

The driver plans a task for each model and hands tasks to workers. A worker is a process of its own, on a cluster too,
so that a model that hangs or crashes can be stopped alone.
"""

import os
from collections.abc import Iterable
from typing import Any

from grappler.batch.driver import run_batch
from grappler.batch.limits import Limits
from grappler.batch.planning import plan_batch

__all__ = ["optimize_batch"]


def optimize_batch(
    models: str | os.PathLike[str] | Iterable[str | os.PathLike[str]],
    out_dir: str | os.PathLike[str],
    *,
    jobs: int | None = None,
    scheduler: str | None = None,
    timeout: float | None = None,
    memory: int | str | None = None,
    format: str | None = None,
    force: bool = False,
    **options: Any,
) -> list[dict[str, Any]]:
    """Optimize models, the models in folders and archives, and those of JSON Lines manifests, as `grappler batch` does.

    `options` are those of `optimize`. `timeout` is in seconds a model, and `memory` in bytes or like "4G".
    Returns the lines of `out_dir`/summary.jsonl: a model that fails is one whose `status` is "failed".
    Raises GrapplerError if the batch cannot start.
    """
    limits = Limits.of(jobs, memory, timeout)
    return run_batch(plan_batch(models, out_dir, {**options, "format": format}, force), limits, scheduler)
