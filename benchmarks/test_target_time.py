"""What a converter's target adds to the time of a plain freeze, on the models that GRAPPLER_CORPUS lists."""

import json
import os
from functools import partial
from pathlib import Path

import numpy as np
import pytest

import grappler
from benchmarks.speed.peer import in_turns
from grappler.targets.table import TARGET_NAMES, target_named

TARGETS = [name for name in TARGET_NAMES if target_named(name).converter]
MAX_RATIO = 1.5


def write(model, fetch, path, **options):
    result = grappler.optimize(model, fetch=fetch, format="graphdef", **options)
    result.save(path)
    return result.report


def time_models(corpus, path):
    """For each model that fits one file: the seconds of a freeze, and of each target."""
    rows = []
    for entry in json.loads((corpus / "manifest.json").read_text()):
        job = partial(write, corpus / entry["path"], entry.get("fetch", []), path)
        try:
            job(freeze=True)
        except grappler.GrapplerError:
            continue
        seconds, reports, _ = in_turns([partial(job, freeze=True), *(partial(job, target=t) for t in TARGETS)], 7)
        assert [report["conversion"]["target"] for report in reports[1:]] == TARGETS
        rows.append(seconds)
    return np.array(rows)


@pytest.mark.skipif("GRAPPLER_CORPUS" not in os.environ, reason="GRAPPLER_CORPUS is not set")
def test_beside_a_freeze(benchmark, tmp_path):
    seconds = benchmark.pedantic(time_models, (Path(os.environ["GRAPPLER_CORPUS"]), tmp_path / "out.pb"))
    ratios = seconds[:, 1:].sum(0) / seconds[:, 0].sum()
    worst = (seconds[:, 1:] / seconds[:, :1]).max()
    benchmark.extra_info.update(zip(TARGETS, ratios, strict=True), models=len(seconds), worst_model=worst)
    assert ratios.max() <= MAX_RATIO
