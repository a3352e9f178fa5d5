"""The outcome of verifying, for `grappler verify` and for --verify."""

from dataclasses import dataclass, field, replace
from typing import Any

from grappler.errors import InputError, MismatchError
from grappler.verification.comparison import Comparison, Kind, Status
from grappler.verification.pair import Pair, Trial

_MAX_OUTPUTS_NAMED = 3


@dataclass
class Verdict:
    comparisons: list[Comparison] = field(default_factory=list)
    loaders: list[str] = field(default_factory=list)
    notes: list[str] = field(default_factory=list)
    not_compared: list[str] = field(default_factory=list)  # what the optimized model gave up on purpose
    location: str = ""  # where the models begin to differ, if they do and that was asked for
    trials: list[Trial] = field(default_factory=list)
    runtime: dict[str, Any] | None = None  # how it went in the target's own

    def add(self, pair: Pair, prefix: str = "") -> None:
        self.trials = self.trials or pair.trials
        self.comparisons += [replace(row, name=prefix + row.name) for row in pair.comparisons]
        self.loaders += [loader for loader in pair.loaders if loader not in self.loaders]
        self.notes += [note for note in pair.notes if note not in self.notes]
        self.not_compared += [part for part in pair.not_compared if part not in self.not_compared]

    def _rows(self, *kinds: Kind, status: Status | None = None) -> list[Comparison]:
        return [row for row in self.comparisons if row.kind in kinds and status in (None, row.status)]

    @property
    def mismatch(self) -> str:
        """Empty unless the models differ."""
        differing = self._rows(*Kind, status=Status.DIFFERS)
        return f"the models differ: {_describe(differing)}" if differing else ""

    def check(self) -> None:
        """MismatchError if the models differ; InputError if the original cannot run, so that nobody knows."""
        if self.mismatch:
            raise MismatchError(self.mismatch)
        not_run = self._rows(Kind.OUTPUT, Kind.FUNCTION, status=Status.NOT_RUN)
        if len(not_run) == len(self._rows(Kind.OUTPUT, Kind.FUNCTION)) or not all(row.is_optional for row in not_run):
            raise InputError(
                f"cannot verify, because the original cannot run: {_describe(not_run)}. "
                "If it needs other inputs, see --inputs, --shape and --feed"
                if not_run
                else "cannot verify, because no output of the original is known; name some with --fetch"
            )

    @property
    def is_complete(self) -> bool:
        return all(row.status is Status.AGREES for row in self._rows(Kind.OUTPUT, Kind.FUNCTION))

    @property
    def summary(self) -> str:
        """Once `check` has passed."""
        rest = f"; {' and '.join(self.not_compared)} were not compared" if self.not_compared else ""
        return self._finding() + rest

    def _finding(self) -> str:
        if not self._rows(Kind.OUTPUT, Kind.FUNCTION, status=Status.AGREES):
            return "inconclusive: the original is random, so no values were compared"
        if self.is_complete:
            n_outputs = len(self._rows(Kind.OUTPUT))
            return "the models agree" + (f" on {n_outputs:,} outputs" if n_outputs > 1 else "")
        counts = (
            f"{len(self._rows(kind, status=Status.AGREES)):,} of {len(self._rows(kind)):,} {noun}"
            for kind, noun in ((Kind.OUTPUT, "outputs"), (Kind.FUNCTION, "results of saved functions"))
            if self._rows(kind)
        )
        return f"no difference in {' and '.join(counts)}; the others are random or cannot run"

    def to_json(self) -> dict[str, Any]:
        rows = {f"{kind}s": [row.to_json() for row in self._rows(kind)] for kind in Kind}
        return {
            "complete": self.is_complete,
            "summary": self.summary,
            **rows,
            "not_compared": self.not_compared,
            "loaders": self.loaders,
            "notes": self.notes,
            "runtime": self.runtime,
        }


def _describe(rows: list[Comparison]) -> str:
    by_detail = {row.detail: row for row in reversed(rows)}
    shown = [
        f"{'in the gradient of' if row.kind is Kind.GRADIENT else 'at'} {row.name!r}, {detail}"
        for detail, row in reversed(by_detail.items())
    ][:_MAX_OUTPUTS_NAMED]
    return "; ".join(shown) + (f" (and {len(rows) - len(shown):,} more)" if len(rows) > len(shown) else "")
