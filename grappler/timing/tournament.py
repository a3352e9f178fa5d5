"""Picks the fastest of several forms of one model. Only two are in memory at a time, however many there are."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

from grappler.errors import MismatchError
from grappler.timing.figures import SpeedUp, Timing
from grappler.timing.jobs import Job
from grappler.timing.workers import WorkerFailure


@dataclass
class Entry:
    """How a candidate fared. docs/timing.md describes the fields, as the report has them."""

    name: str
    outcome: str  # "baseline", "fails", "differs", or the verdict on its speed-up
    detail: str = ""
    against: str | None = None
    speed_up: SpeedUp | None = None
    timing: Timing | None = None

    def to_json(self) -> dict[str, Any]:
        return {
            "name": self.name,
            "outcome": self.outcome,
            "detail": self.detail,
            "against": self.against,
            "speed_up": self.speed_up and self.speed_up._asdict(),
            "latency_seconds": self.timing and self.timing.latency.median,
            "first_answer_seconds": self.timing and self.timing.first_answer.wall,
        }


class Tournament:
    def __init__(self, first: Job, race: Callable[[list[Job]], list[Timing]]) -> None:
        self._champion, self._race = first, race
        self.entries = {first.label: Entry(first.label, "baseline")}

    def challenge(self, job: Job, verify: Callable[[], object]) -> bool:
        """Whether it is the new champion: faster by more than the noise, and right. `verify` raises MismatchError.

        It is timed first, since a compiler that crashes then takes only a worker with it.
        """
        holder = self.entries[self._champion.label]
        entry = self.entries[job.label] = Entry(job.label, "fails", against=holder.name)
        try:
            holder.timing, entry.timing = self._race([self._champion, job])
        except WorkerFailure as failure:
            if failure.label != job.label:
                raise
            entry.detail = failure.reason
            return False
        entry.speed_up = entry.timing.speed_up_over(holder.timing)
        try:
            verify()
        except MismatchError as mismatch:
            entry.outcome, entry.detail = "differs", str(mismatch)
            return False
        entry.outcome = entry.speed_up.verdict
        if entry.speed_up.is_gain:
            self._champion = job
        return entry.speed_up.is_gain

    def to_json(self) -> dict[str, Any]:
        return {"chosen": self._champion.label, "candidates": [entry.to_json() for entry in self.entries.values()]}
