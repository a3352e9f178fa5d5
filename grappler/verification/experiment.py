"""Runs two models on the same inputs, in the same order, and judges each output."""

from collections.abc import Iterator
from dataclasses import dataclass, field, replace
from typing import Generic

import numpy as np

from grappler.schema.dtypes import Array
from grappler.verification.comparison import Comparison, Kind, Status, compare, compare_gradients, difference_in_form
from grappler.verification.loaders.base import Answer, C, Loader, RunFailure, Values

MAX_REPEATS = 12  # of an original that draws random numbers: two draws of a boolean are equal half the time

_FEW_ELEMENTS = 16
_IS_RANDOM = "the original is random, so its values were not compared"
_STAGES = {Kind.OUTPUT: 0, Kind.FUNCTION: 0, Kind.CONTENT: 1, Kind.GRADIENT: 2}


@dataclass
class _Step(Generic[C]):
    call: C
    feed: Values
    wanted: Answer = field(default_factory=dict)
    got: Answer | RunFailure = field(default_factory=dict)
    random: set[str] = field(default_factory=set)  # the outputs that differ between runs of the original
    random_shapes: set[str] = field(default_factory=set)  # those among them whose shape does

    @property
    def may_repeat_by_chance(self) -> bool:
        values = (value for label, value in self.wanted.items() if value is not None and label not in self.random)
        return self.call.may_be_random and any(
            value.dtype.kind in "biuO" and value.size < _FEW_ELEMENTS for value in values
        )


class Experiment(Generic[C]):
    def __init__(self, original: Loader[C], calls: list[C], tolerance: float | None) -> None:
        """Finds inputs, and the original's answers. Raises RunFailure if it does not load.

        A gradient is taken on the inputs of the call before it.
        """
        self._original, self._calls, self._tolerance = original, calls, tolerance
        self._failures: dict[C, RunFailure] = {}  # of the original
        self._steps = self._find_steps()
        # Afresh, since the search's runs may have changed the model's state.
        for step, answer in zip(self._steps, self._replay(original) if self._steps else (), strict=True):
            if isinstance(answer, RunFailure):
                self._failures[step.call] = answer
            else:
                step.wanted = answer

    def feeds(self, call: C) -> list[Values]:
        return [step.feed for step in self._steps if step.call is call]

    def answers(self, call: C) -> list[Answer]:
        """The original's, one for each feed."""
        return [step.wanted for step in self._steps if step.call is call]

    def random_labels(self, call: C) -> set[str]:
        """The outputs that differed between runs of the original, once `judge` has run."""
        return {label for step in self._steps if step.call is call for label in step.random}

    def accept_too(self, call: C, answers: list[Answer]) -> list[str]:
        """Let the optimized model give these answers, which the original gave elsewhere. Returns where it does."""
        labels = []
        for step, answer in zip((step for step in self._steps if step.call is call), answers, strict=False):
            for label in answer.keys() & _got(step).keys() - step.random:
                got = _got(step)[label]
                if self._differs(step.wanted.get(label), got) and not self._differs(answer[label], got):
                    step.wanted[label] = answer[label]
                    labels.append(label)
        return sorted(labels)

    def judge(self, optimized: Loader[C]) -> list[Comparison]:
        try:
            answers = self._replay(optimized)
        except RunFailure as failure:
            detail = f"the optimized model fails to load: {failure}"
            labels = [label for call in self._calls if call.kind is Kind.OUTPUT for label in call.labels]
            return [Comparison(label, Status.DIFFERS, detail) for label in labels or ["loading"]]
        for step, answer in zip(self._steps, answers, strict=True):
            step.got = answer
        comparisons, may_be_random = self.comparisons(), any(step.call.may_be_random for step in self._steps)
        for _ in range(MAX_REPEATS if may_be_random else int(_any_differs(comparisons))):
            self._find_random_outputs()
            comparisons = self.comparisons()
            if not _any_differs(comparisons) and not any(step.may_repeat_by_chance for step in self._steps):
                break
        return comparisons

    def _find_steps(self) -> list[_Step[C]]:
        """The calls take turns, so each sees the others' effects. Contents and gradients come last."""
        turns, feeds = [], list[Values]()
        with self._original.load() as model:
            for call in self._calls:
                try:
                    if call.kind is not Kind.GRADIENT:
                        feeds = [{}] if call.kind is Kind.CONTENT else model.find_feeds(call)
                except RunFailure as failure:
                    self._failures[call], feeds = failure, []
                turns += [((_STAGES[call.kind], turn), _Step(call, feed)) for turn, feed in enumerate(feeds)]
        return [step for _, step in sorted(turns, key=lambda pair: pair[0])]

    def _replay(self, loader: Loader[C]) -> list[Answer | RunFailure]:
        answers: list[Answer | RunFailure] = []
        with loader.load() as model:
            for step in self._steps:
                try:
                    answers.append(model.run(step.call, step.feed))
                except RunFailure as failure:
                    answers.append(failure)
        return answers

    def _find_random_outputs(self) -> None:
        for step, again in zip(self._steps, self._replay(self._original), strict=True):
            for label, want in step.wanted.items():
                value = None if isinstance(again, RunFailure) else again.get(label)
                if self._differs(want, value):
                    step.random.add(label)
                if difference_in_form(want, value):
                    step.random_shapes.add(label)

    def _differs(self, want: Array | None, got: Array | None) -> bool:
        return compare("", [want], [got], self._tolerance).status is Status.DIFFERS

    def comparisons(self) -> list[Comparison]:
        """Once `judge` has run the optimized model."""
        steps: dict[C, list[_Step[C]]] = {call: [] for call in self._calls}
        for step in self._steps:
            steps[step.call].append(step)
        return [
            replace(comparison, kind=call.kind, is_optional=call.is_optional)
            for call in self._calls
            for comparison in self._judge_call(call, steps[call])
        ]

    def _judge_call(self, call: C, steps: list[_Step[C]]) -> Iterator[Comparison]:
        failure = next((step.got for step in steps if isinstance(step.got, RunFailure)), None)
        if call.kind in (Kind.GRADIENT, Kind.CONTENT) and (call in self._failures or not steps):
            return  # the original has none either
        if call.fault:
            yield from (Comparison(label, Status.DIFFERS, call.fault) for label in call.labels)
        elif call in self._failures:
            yield from (Comparison(label, Status.NOT_RUN, str(self._failures[call])) for label in call.labels)
        elif failure is not None:
            yield from (
                Comparison(label, Status.DIFFERS, f"the optimized model fails: {failure}") for label in call.labels
            )
        elif call.kind is Kind.GRADIENT:
            yield from self._judge_gradients(call, steps)
        elif call.kind is Kind.CONTENT:
            yield from self._judge_contents(*steps)
        else:
            answers = [step.wanted for step in steps]
            if call.kind is Kind.FUNCTION:  # it also answers with the variables that it writes
                answers += map(_got, steps)
            for label in dict.fromkeys(label for answer in answers for label in answer):
                yield self._judge_output(label, steps)

    def _judge_gradients(self, call: C, steps: list[_Step[C]]) -> Iterator[Comparison]:
        if not (steady := [step for step in steps if not step.random]):
            yield Comparison(call.labels[0], Status.RANDOM, _IS_RANDOM)
        elif any(step.wanted or step.got for step in steady):
            wanted, got = [step.wanted for step in steady], [_got(step) for step in steady]
            yield compare_gradients(call.labels[0], wanted, got, self._tolerance)

    def _judge_contents(self, step: _Step[C]) -> Iterator[Comparison]:
        """Of what has a value in both. If a call reads what has none, it fails."""
        for label in filter(_got(step).__contains__, step.wanted):
            if label in step.random:
                yield Comparison(label, Status.RANDOM, _IS_RANDOM)
            else:
                yield compare(label, [step.wanted[label]], [_got(step)[label]], self._tolerance)

    def _judge_output(self, label: str, steps: list[_Step[C]]) -> Comparison:
        wanted, got = [], []
        for step in steps:
            want, have = step.wanted.get(label), _got(step).get(label)
            if fault := difference_in_form(want, have, label not in step.random_shapes):
                return Comparison(label, Status.DIFFERS, fault)
            if label not in step.random:
                wanted.append(want)
                got.append(have)
        if not wanted:
            return Comparison(label, Status.RANDOM, _IS_RANDOM)
        comparison = compare(label, wanted, got, self._tolerance)
        if not comparison.detail:
            comparison.detail = _caveat([value for value in wanted if value is not None], steps, label)
        return comparison


def _got(step: _Step[C]) -> Answer:
    return {} if isinstance(step.got, RunFailure) else step.got


def _any_differs(comparisons: list[Comparison]) -> bool:
    return any(comparison.status is Status.DIFFERS for comparison in comparisons)


def _caveat(values: list[Array], steps: list[_Step[C]], label: str) -> str:
    """Why agreeing on these values means little, if so."""
    if n_random := sum(label in step.random for step in steps):
        return f"the original is random in {n_random} of {len(steps)} runs, which were left out"
    elements = np.concatenate([value.ravel() for value in values])
    if not elements.size:
        return "the original gives only empty tensors, so this means little"
    if (elements != elements).all():
        return "the original gives only NaNs, so this means little"
    inputs_vary = not steps[0].feed or any(
        value is not steps[0].feed.get(name) for step in steps for name, value in step.feed.items()
    )
    is_constant = (elements == elements[0]).all() or all(np.array_equal(value, values[0]) for value in values)
    return "the original is constant on these inputs, so this means little" if inputs_vary and is_constant else ""
