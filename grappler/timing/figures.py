"""What a race measured, and how much of it is noise."""

import math
import statistics
from collections.abc import Sequence
from dataclasses import dataclass
from itertools import accumulate
from typing import NamedTuple

DEFAULT_ROUNDS = 15
MIN_ROUNDS = 6  # fewer give no interval of this confidence
CONFIDENCE = 0.95
PROCESS_NOISE = 0.03  # two processes of one model can differ so much in every round, so rounds do not show it
UNCLEAR = "unclear"  # the verdict on a speed-up that is within the noise


class Seconds(NamedTuple):
    wall: float
    cpu: float  # of all threads together


class Estimate(NamedTuple):
    """A median, and the interval that holds the true one with `CONFIDENCE`."""

    median: float
    low: float
    high: float

    @classmethod
    def of(cls, samples: Sequence[float]) -> "Estimate":
        """By the sign test, which assumes no distribution: a busy machine's has a long tail."""
        ordered, n = sorted(samples), len(samples)
        tails = accumulate(math.comb(n, k) / 2**n for k in range(n))
        n_left_out = max(0, sum(2 * tail <= 1 - CONFIDENCE for tail in tails) - 1)  # at each end
        return cls(statistics.median(ordered), ordered[n_left_out], ordered[-1 - n_left_out])

    @property
    def noise(self) -> float:
        """The longer arm of the interval, as a share of the median."""
        return max(self.high - self.median, self.median - self.low) / self.median


class SpeedUp(Estimate):
    @property
    def is_gain(self) -> bool:
        return self.low > 1 + PROCESS_NOISE

    @property
    def is_loss(self) -> bool:
        return self.high < 1 / (1 + PROCESS_NOISE)

    @property
    def verdict(self) -> str:
        return "faster" if self.is_gain else "slower" if self.is_loss else UNCLEAR


@dataclass(frozen=True)
class Timing:
    label: str
    runtime: str
    first_answer: Seconds  # loading and the first call
    rounds: list[Seconds]  # of one call, in each round
    peak_bytes: int

    @property
    def latency(self) -> Estimate:
        return Estimate.of([seconds.wall for seconds in self.rounds])

    @property
    def cpu_seconds(self) -> float:
        return statistics.median(seconds.cpu for seconds in self.rounds)

    @property
    def was_kept_waiting(self) -> bool:
        """A call that has a core to itself takes no longer by the clock than in CPU time."""
        return self.latency.median > 1.5 * self.cpu_seconds

    def speed_up_over(self, other: "Timing") -> SpeedUp:
        """Round by round, so that a slow spell of the machine cancels out."""
        ratios = [theirs.wall / ours.wall for ours, theirs in zip(self.rounds, other.rounds, strict=True)]
        return SpeedUp(*Estimate.of(ratios))
