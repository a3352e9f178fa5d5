"""`--target serving` and `--weights` on the models of trained.py. It needs the extra `benchmarks`.

Every model has one thread, and times are CPU times, which a busy machine disturbs least.
"""

from contextlib import ExitStack
from dataclasses import dataclass, replace
from pathlib import Path

import numpy as np
import pytest

from benchmarks import hugging_face, sentences
from benchmarks.trained import CORPUS_MODELS, find_model
from grappler.timing.figures import Estimate
from grappler.timing.race import race


@dataclass
class Recorded:
    """A job that leaves its first answer in a file."""

    job: object
    folder: Path

    label = property(lambda self: self.job.label)
    path = property(lambda self: self.folder / f"{self.label}.npz")

    def import_runtime(self):
        return self.job.import_runtime()

    def load(self):
        answer, is_first = self.job.load(), True

        def recording():
            nonlocal is_first
            outputs = answer()
            if is_first:
                np.savez(self.path, *outputs)
                is_first = False

        return recording

    def error_beside(self, other):
        pairs = zip(np.load(self.path).values(), np.load(other.path).values(), strict=True)
        return max(np.abs(got - want).max() / np.abs(want).max() for got, want in pairs)


def measure(jobs, folder):
    """The figures of each beside the first."""
    jobs = [Recorded(job, folder) for job in jobs]
    timings = race(jobs)
    figures = {}
    for job, timing in zip(jobs, timings, strict=True):
        speed_up = Estimate.of([a.cpu / b.cpu for a, b in zip(timings[0].rounds, timing.rounds, strict=True)])
        own = {
            "ms": 1000 * timing.cpu_seconds,
            "first_seconds": timing.first_answer.cpu,
            "mib": timing.peak_bytes >> 20,
        }
        if job is not jobs[0]:
            own |= {"times_as_fast": speed_up.median, "noise": speed_up.noise, "error": job.error_beside(jobs[0])}
        figures |= {f"{job.label}_{key}": float(value) for key, value in own.items()}
    return figures


@pytest.fixture(scope="module", params=[*hugging_face.MODELS, *CORPUS_MODELS])
def contest(request, tmp_path_factory):
    """The jobs to time, and what it took to make ours."""
    model, served = find_model(request.param), tmp_path_factory.mktemp("models") / "serving"
    seconds, peak = model.serve(served)
    with ExitStack() as files:
        jobs = [*model.jobs(files, original=model.path, serving=served), *model.rivals()]
        yield jobs, {"optimize_seconds": seconds, "optimize_mib": peak}


@pytest.mark.parametrize("one_dnn", ["0", "1"], ids=["plain", "oneDNN"])
def test_serving(benchmark, tmp_path, monkeypatch, contest, one_dnn):
    jobs, costs = contest
    monkeypatch.setenv("TF_ENABLE_ONEDNN_OPTS", one_dnn)
    if one_dnn == "1":  # that setting is nothing to ONNX Runtime
        jobs = [job for job in jobs if job.label != "onnx"]
    figures = benchmark.pedantic(measure, (jobs, tmp_path))
    benchmark.extra_info.update(figures | costs)
    assert figures["serving_error"] <= 1e-4


def test_small_weights_keep_the_sentiment(benchmark, tmp_path):
    """The float model's answers stand for the labels, so the sentences are model-labelled."""
    transformers = pytest.importorskip("transformers")
    model, paths = find_model("distilbert"), {kind: tmp_path / kind for kind in ("float", "fp16", "int8")}
    for kind, path in paths.items():
        model.serve(path, *([] if kind == "float" else ["--weights", kind]))
    tokens = transformers.AutoTokenizer.from_pretrained(hugging_face.SENTIMENT)(sentences.reviews(), padding=True)
    reviews = replace(model, inputs={key: np.array(tokens[key], np.int32) for key in model.inputs})
    with ExitStack() as files:
        logits = {job.label: job.load()()[0] for job in reviews.jobs(files, original=model.path, **paths)}
        benchmark.extra_info.update(benchmark.pedantic(measure, (model.jobs(files, **paths), tmp_path)))
    positive = {kind: 1 / (1 + np.exp(values[:, 0] - values[:, 1])) for kind, values in logits.items()}
    wanted = positive["original"]
    benchmark.extra_info.update(
        n_sentences=len(wanted), n_positive=int((wanted > 0.5).sum()), n_in_doubt=int((abs(wanted - 0.5) < 0.4).sum())
    )
    for kind, path in paths.items():
        benchmark.extra_info[f"{kind}_n_agreeing"] = int(((positive[kind] > 0.5) == (wanted > 0.5)).sum())
        benchmark.extra_info[f"{kind}_largest_shift"] = float(np.abs(positive[kind] - wanted).max())
        benchmark.extra_info[f"{kind}_size_mib"] = sum(file.stat().st_size for file in path.rglob("*")) / 2**20
    assert min(benchmark.extra_info[f"{kind}_n_agreeing"] for kind in paths) >= 0.98 * len(wanted)
