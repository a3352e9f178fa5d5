"""The trained models that serving is timed on. They and their rivals are made once, into ~/.cache/grappler-benchmarks.

    python -m benchmarks.trained NAME...

makes them ahead of a timed run. GRAPPLER_CORPUS may name a folder of other people's models with a manifest.json.
"""

import json
import os
import subprocess
import sys
from dataclasses import dataclass, replace
from pathlib import Path

import numpy as np
import pytest

from benchmarks import hugging_face, rivals
from benchmarks.process import run_command
from grappler.api.benching import subject_of
from grappler.api.options import Options
from grappler.api.verifying import request_of
from grappler.timing.workload import Workload

CACHE = Path.home() / ".cache" / "grappler-benchmarks"
CORPUS_MODELS = ("dtln", "face_mask_ssd", "mtcnn", "tract_hey_snips")


@dataclass
class Model:
    path: Path
    fetch: list  # none for a SavedModel
    inputs: dict
    folder: Path  # in the cache

    def serve(self, folder, *options):
        """Seconds and peak MiB of making it."""
        fetch = ["--fetch", ",".join(self.fetch)] if self.fetch else []
        return run_command("optimize", self.path, "-o", folder, "--target", "serving", *fetch, *options)

    def jobs(self, files, **paths):
        options = Options.of({"fetch": self.fetch, "inputs": self.inputs})
        workload = Workload(subject_of(self.path, options), request_of(None, options))
        return [
            replace(workload.job(subject_of(path, options), files, n_threads=1), label=label)
            for label, path in paths.items()
        ]

    def rivals(self):
        """The jobs of those that run."""
        jobs = (make(self.path, self.fetch, self.inputs, self.folder) for make in (rivals.frozen_job, rivals.onnx_job))
        return [job for job in jobs if job and rivals.runs(job, self.folder)]


def find_model(name):
    pytest.importorskip("tensorflow")  # not at the top: ONNX Runtime's worker imports this file too
    (folder := CACHE / name).mkdir(parents=True, exist_ok=True)
    if name in hugging_face.MODELS:
        if not (folder / "inputs.npz").exists():
            pytest.importorskip("transformers")
            subprocess.run([sys.executable, "-m", hugging_face.__name__, name, folder], check=True)
        return Model(folder / "original", [], dict(np.load(folder / "inputs.npz")), folder)
    if not (corpus := os.environ.get("GRAPPLER_CORPUS")):
        pytest.skip("GRAPPLER_CORPUS is not set")
    (entry,) = (entry for entry in json.loads(Path(corpus, "manifest.json").read_text()) if entry["name"] == name)
    random, specs = np.random.default_rng(0), entry.get("feed") or entry["signatures"]["serving_default"]
    inputs = {key: np.array(random.uniform(s["low"], s["high"], s["shape"]), s["dtype"]) for key, s in specs.items()}
    return Model(Path(corpus, entry["path"]), entry.get("fetch", []), inputs, folder)


if __name__ == "__main__":
    for name in sys.argv[1:]:
        print(name, *(job.label for job in find_model(name).rivals()))
