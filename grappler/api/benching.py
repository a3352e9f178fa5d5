"""`bench`: from models and options to a race, and its figures as plain data."""

from collections.abc import Sequence
from contextlib import ExitStack
from typing import Any

from grappler.api.options import Options
from grappler.api.verifying import request_of, require_tensorflow
from grappler.errors import InputError
from grappler.formats.reading import read_model, select_meta_graphs
from grappler.program import signatures
from grappler.timing.figures import CONFIDENCE, PROCESS_NOISE, Timing
from grappler.timing.race import Advance, race
from grappler.timing.workload import Workload
from grappler.verification.subject import Subject

FORMAT_VERSION = 1
SERVING_TAGS = ["serve"]


def bench(
    models: Sequence[Any], options: Options, n_rounds: int, n_threads: int | None, advance: Advance
) -> dict[str, Any]:
    """docs/timing.md describes each field."""
    if len(options.signature) > 1:
        raise InputError("bench times one signature at a time")
    subjects = [subject_of(model, options) for model in models]
    advance("finding inputs", 0)
    require_tensorflow()
    request = request_of(None, options)
    # A frozen file can be matched to a signature, but not the other way round.
    reference = next((each for each in subjects if signatures.serving_keys(each.meta_graph)), subjects[0])
    shared = Workload(reference, request)
    workloads = [shared if shared.fits(subject) else Workload(subject, request) for subject in subjects]
    with ExitStack() as files:
        jobs = [workload.job(subject, files, n_threads) for workload, subject in zip(workloads, subjects, strict=True)]
        timings = race(jobs, n_rounds, advance)
    return {
        "version": FORMAT_VERSION,
        "runtime": timings[0].runtime,
        "threads": n_threads,
        "rounds": n_rounds,
        "models": [
            _describe(timing, timings[0], workload) for timing, workload in zip(timings, workloads, strict=True)
        ],
        "noise": _state_noise(timings),
        "notes": [
            f"{subject.label} does not have the inputs and outputs of {reference.label}, so it ran on inputs of its own"
            for subject, workload in zip(subjects, workloads, strict=True)
            if workload is not shared
        ],
    }


def subject_of(given: Any, options: Options) -> Subject:
    model = read_model(given)
    tags = None if len(model.meta_graphs) == 1 else list(options.tags or SERVING_TAGS)
    (meta_graph,) = select_meta_graphs(model, tags)
    # A model without a saver has its weights in the graph.
    return Subject.of(model, meta_graph, options.checkpoint if meta_graph.header.HasField("saver_def") else None)


def _describe(timing: Timing, first: Timing, workload: Workload) -> dict[str, Any]:
    speed_up = timing.speed_up_over(first)
    return {
        "model": timing.label,
        "inputs": workload.describe_inputs(),
        "outputs": workload.call.labels,
        "first_answer_seconds": timing.first_answer.wall,
        "latency_seconds": timing.latency._asdict(),
        "cpu_seconds": timing.cpu_seconds,
        "peak_bytes": timing.peak_bytes,
        "speed_up": None if timing is first else speed_up._asdict() | {"verdict": speed_up.verdict},
    }


def _state_noise(timings: list[Timing]) -> str:
    noise = max(timing.latency.noise for timing in timings)
    text = f"Each latency is good to within {noise:.1%}, with {CONFIDENCE:.0%} confidence."
    if len(timings) > 1:
        text += f" A speed-up counts only if all of its range is more than {PROCESS_NOISE:.0%} away from 1."
    if any(timing.was_kept_waiting for timing in timings):
        text += " Calls spent much of their time waiting: if the machine was busy, trust the CPU times more."
    return f"{text} The first answer was timed once, so it is rougher."
