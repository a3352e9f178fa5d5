"""Runs two models on the same inputs, in the same order, and judges each output."""

import re
from collections.abc import Iterator, Mapping
from contextlib import suppress
from dataclasses import dataclass, field
from typing import TypeAlias

import numpy as np

from grappler.schema.dtypes import Array
from grappler.schema.messages import Message
from grappler.verification.calls import Call, plan_calls
from grappler.verification.comparison import Comparison, Status, compare, difference_in_form
from grappler.verification.feeds import Given, find_feeds
from grappler.verification.request import Request
from grappler.verification.runner import RunFailure, Runner, Values
from grappler.verification.safety import refuse_side_effects
from grappler.verification.subject import Subject

MAX_REPEATS = 12  # of an original that draws random numbers: two draws of a boolean are equal half the time

_FEW_ELEMENTS = 16
_RANDOM_OPS = re.compile(r"(?!Stateless).*(Random|Normal$|Multinomial|CandidateSampler|Shuffle|Timestamp).*")

_Answer: TypeAlias = dict[str, Array | None] | RunFailure  # of one step, by label


@dataclass
class _Step:
    call: Call
    feed: Values
    wanted: dict[str, Array | None] = field(default_factory=dict)
    got: _Answer = field(default_factory=dict)
    random: set[str] = field(default_factory=set)  # the outputs that differ between runs of the original
    random_shapes: set[str] = field(default_factory=set)  # those among them whose shape does

    @property
    def may_repeat_by_chance(self) -> bool:
        values = (value for label, value in self.wanted.items() if value is not None and label not in self.random)
        return any(value.dtype.kind in "biuO" and value.size < _FEW_ELEMENTS for value in values)


class Experiment:
    def __init__(self, original: Subject, optimized: Subject, request: Request, cuts: Mapping[str, str]) -> None:
        self.original, self.optimized, self.tolerance = original, optimized, request.tolerance
        self.calls = plan_calls(original, optimized, request, cuts)
        self.given = Given.of(request, original, self.calls)
        self.notes: list[str] = []
        self._outputs = [name for call in self.calls for name in call.outputs.values()]
        self._optimized_outputs = [name for call in self.calls for name in call.optimized_outputs.values()]
        self._steps: list[_Step] = []
        self._failures: dict[str, RunFailure] = {}  # of the original, by output
        self._is_lenient = False
        if not request.allow_side_effects:
            self._refuse_side_effects()

    def _refuse_side_effects(self) -> None:
        before, after = [], []
        for call in self.calls:
            fed = set(filter(self.original.can_make_up, call.inputs.values()))
            before += self.original.needed(call.outputs.values(), fed)
            fed = {name for name, source in call.optimized_inputs if source in fed}
            after += self.optimized.needed(call.optimized_outputs.values(), fed)
        refuse_side_effects(self.original, before)
        refuse_side_effects(self.optimized, after)

    def run(self) -> list[Comparison]:
        try:
            runner = self._find_steps()
            # Afresh, since the search's failed runs may have changed the model's state.
            answers, initial_values = self._replay(runner)
        except RunFailure as failure:
            return [Comparison(label, Status.NOT_RUN, str(failure)) for call in self.calls for label in call.outputs]
        for step, answer in zip(self._steps, answers, strict=True):
            if isinstance(answer, RunFailure):
                self._failures |= dict.fromkeys(step.call.outputs, answer)
            else:
                step.wanted = answer
        self._run_optimized(initial_values)

        is_random = any(_RANDOM_OPS.fullmatch(node.op) for node in self._nodes_run())
        for _ in range(MAX_REPEATS if is_random else 1):
            self._find_random_outputs(runner)
            comparisons = [comparison for call in self.calls for comparison in self._judge(call)]
            differ = any(comparison.status is Status.DIFFERS for comparison in comparisons)
            if not differ and not any(step.may_repeat_by_chance for step in self._steps):
                break
        if runner.seeded:
            self.notes.append(f"{len(runner.seeded):,} variables are in no checkpoint, so they got seeded values")
        return comparisons

    def _nodes_run(self) -> list[Message]:
        return self.original.nodes(self.original.needed([*self._outputs, *self.original.init_ops]))

    def _find_steps(self) -> Runner:
        with suppress(RunFailure):
            return self._search()
        self._is_lenient = True
        runner = self._search()
        self.notes.append(
            "TensorFlow cannot load the whole original, so both models ran without their other nodes, "
            "recorded shapes and placement"
        )
        return runner

    def _search(self) -> Runner:
        """Load the original, and find inputs for each call. The calls take turns, so each sees the others' effects."""
        runner = Runner(self.original, self._outputs, self.given.conflicting_shapes(self.original), self._is_lenient)
        turns = []
        with runner.session() as session:
            for call in self.calls:
                try:
                    feeds = find_feeds(call, self.given, runner, session)
                except RunFailure as failure:
                    self._failures |= dict.fromkeys(call.outputs, failure)
                else:
                    turns += [(turn, _Step(call, feed)) for turn, feed in enumerate(feeds)]
        self._steps = [step for _, step in sorted(turns, key=lambda pair: pair[0])]
        return runner

    def _replay(self, runner: Runner, inherited: Values | None = None) -> tuple[list[_Answer], Values]:
        """The answer of each step, and the variables' first values."""
        answers: list[_Answer] = []
        with runner.session(inherited) as session:
            for step in self._steps:
                call, outputs, feed = step.call, step.call.outputs, step.feed
                if runner.subject is self.optimized:
                    outputs = call.optimized_outputs
                    feed = {
                        name: feed[source]
                        for name, source in call.optimized_inputs
                        if source in feed and not (source in self.given.bound and self.optimized.op(name) == "Const")
                    }
                try:
                    answer = session.run(outputs, feed)
                    answers.append(
                        answer | {f"variable {name}": value for name, value in session.read(call.variables).items()}
                    )
                except RunFailure as failure:
                    answers.append(failure)
            return answers, session.initial_values

    def _run_optimized(self, initial_values: Values) -> None:
        # One file holds no values for its variables. A SavedModel has to bring its own.
        inherited = initial_values if self.optimized.folder is None else None
        try:
            answers, _ = self._replay(Runner(self.optimized, self._optimized_outputs, {}, self._is_lenient), inherited)
        except RunFailure as failure:
            answers = [failure] * len(self._steps)
        for step, answer in zip(self._steps, answers, strict=True):
            step.got = answer

    def _find_random_outputs(self, runner: Runner) -> None:
        for step, again in zip(self._steps, self._replay(runner)[0], strict=True):
            for label, want in step.wanted.items():
                value = None if isinstance(again, RunFailure) else again.get(label)
                if compare(label, [want], [value], self.tolerance).status is Status.DIFFERS:
                    step.random.add(label)
                if difference_in_form(want, value):
                    step.random_shapes.add(label)

    def _judge(self, call: Call) -> Iterator[Comparison]:
        steps = [step for step in self._steps if step.call is call]
        for label in dict.fromkeys([*call.outputs, *(label for step in steps for label in step.wanted)]):
            if label in call.outputs and label not in call.optimized_outputs:
                option = "--signature" if call.signature else "--fetch"
                yield Comparison(label, Status.DIFFERS, f"the optimized model lacks it; {option} says what to compare")
            elif label in self._failures:
                yield Comparison(label, Status.NOT_RUN, str(self._failures[label]))
            else:
                yield self._judge_output(label, [step for step in steps if label in step.wanted])

    def _judge_output(self, label: str, steps: list[_Step]) -> Comparison:
        wanted, got = [], []
        for step in steps:
            if isinstance(step.got, RunFailure):
                return Comparison(label, Status.DIFFERS, f"the optimized model fails: {step.got}")
            if fault := difference_in_form(step.wanted[label], step.got.get(label), label not in step.random_shapes):
                return Comparison(label, Status.DIFFERS, fault)
            if label not in step.random:
                wanted.append(step.wanted[label])
                got.append(step.got.get(label))
        if not wanted:
            return Comparison(label, Status.RANDOM, "the original is random, so its values were not compared")
        comparison = compare(label, wanted, got, self.tolerance)
        if not comparison.detail:
            comparison.detail = _caveat([value for value in wanted if value is not None], steps)
        return comparison


def _caveat(values: list[Array], steps: list[_Step]) -> str:
    """Why agreeing on these values means little, if so."""
    if len(values) < len(steps):
        return f"the original is random in {len(steps) - len(values)} of {len(steps)} runs, which were left out"
    elements = np.concatenate([value.ravel() for value in values])
    if not elements.size:
        return "the original gives only empty tensors, so this means little"
    if (elements != elements).all():
        return "the original gives only NaNs, so this means little"
    inputs_vary = any(step.feed is not steps[0].feed for step in steps) or not steps[0].feed
    is_constant = (elements == elements[0]).all() or all(np.array_equal(value, values[0]) for value in values)
    return "the original is constant on these inputs, so this means little" if inputs_vary and is_constant else ""
