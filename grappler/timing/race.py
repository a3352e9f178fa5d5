"""Times models in turns: while one runs, the others' processes wait."""

from collections.abc import Callable, Sequence
from contextlib import ExitStack
from typing import Any, TypeAlias

from grappler.timing.figures import DEFAULT_ROUNDS, Seconds, Timing
from grappler.timing.jobs import Job
from grappler.timing.workers import Worker, started_worker

Advance: TypeAlias = Callable[[str, float], None]  # what is going on, and the share of the race that is over

TURN_SECONDS = 0.1
WARM_UP_SECONDS = 0.3


def race(jobs: Sequence[Job], n_rounds: int = DEFAULT_ROUNDS, advance: Advance = lambda *_: None) -> list[Timing]:
    """Raises WorkerFailure."""
    n_steps, n_done = len(jobs) * (3 + n_rounds), 0

    def step(activity: str, worker: Worker, request: str, *arguments: object) -> Any:
        nonlocal n_done
        advance(f"{activity} {worker.label}", n_done / n_steps)
        n_done += 1
        return worker.ask(request, *arguments)

    with ExitStack() as stack:
        workers = [stack.enter_context(started_worker(job.label)) for job in jobs]
        runtimes = [step("starting", worker, "take", job) for worker, job in zip(workers, jobs, strict=True)]
        first_answers = [step("loading", worker, "time_first_answer") for worker in workers]
        for worker in workers:
            step("warming up", worker, "time_calls", WARM_UP_SECONDS)
        rounds: list[list[Seconds]] = [[] for _ in workers]
        turns = list(zip(workers, rounds, strict=True))
        for number in range(1, n_rounds + 1):
            for worker, samples in turns:
                samples.append(step(f"round {number} of {n_rounds}:", worker, "time_calls", TURN_SECONDS))
            turns.append(turns.pop(0))  # so that none always goes first
        return [
            Timing(worker.label, runtime, first_answer, samples, worker.ask("read_peak_bytes"))
            for worker, runtime, first_answer, samples in zip(workers, runtimes, first_answers, rounds, strict=True)
        ]
