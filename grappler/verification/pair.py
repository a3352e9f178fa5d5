"""One MetaGraph of each model, taken through every loader that loads the original."""

from collections.abc import Mapping
from contextlib import ExitStack
from dataclasses import replace
from typing import NamedTuple

from grappler.errors import InputError
from grappler.formats.model import Container
from grappler.program import collections
from grappler.verification import promises, safety, saved_objects
from grappler.verification.calls import GraphCall, content_call, plan_calls
from grappler.verification.comparison import Comparison, Kind, Status, merged
from grappler.verification.experiment import Experiment
from grappler.verification.feeds import Given
from grappler.verification.loaders.base import C, RunFailure, Values
from grappler.verification.loaders.objects import ObjectLoader
from grappler.verification.loaders.sessions import (
    LOADERS,
    MetaGraphLoader,
    PartialLoader,
    SavedModelLoader,
    SessionLoader,
    loaders_of,
)
from grappler.verification.names import NewNames
from grappler.verification.request import Request
from grappler.verification.saved_objects import FunctionCall
from grappler.verification.subject import Subject, draws_random_numbers


class Trial(NamedTuple):
    """A run of the original, by the optimized model's tensors. Random outputs are left out."""

    feed: Values
    answers: Values


class Pair:
    def __init__(self, original: Subject, optimized: Subject, request: Request, cuts: Mapping[str, str]) -> None:
        """Raises InputError if running the models is refused. `cuts` has the placeholder for each --cut-at."""
        self.original, self.optimized, self.request = original, optimized, request
        self.comparisons: list[Comparison] = []
        self.loaders: list[str] = []  # those that the optimized model was tried in
        self.notes: list[str] = []
        self.trials: list[Trial] = []  # of the first call
        self._calls = plan_calls(original, optimized, request, cuts)
        self._given = Given.of(request, original, self._calls)
        self._are_saved_models = original.container is optimized.container is Container.SAVED_MODEL
        self._stays_trainable = promises.stays_trainable(original, optimized, request)
        self._functions = saved_objects.function_calls(original) if self._stays_trainable else []
        self.not_compared = [] if self._stays_trainable else promises.training_parts(original)
        if not request.allow_side_effects:
            self._refuse_side_effects()

    def run(self) -> None:
        with ExitStack() as files:
            experiment = self._run_sessions(files)
            self.comparisons += promises.broken_promises(self.original, self.optimized, self.request, self._calls)
            self._note_methods()
            # A difference settles it, and only a session can stop a broken model that never ends.
            if self._are_saved_models and all(row.status is not Status.DIFFERS for row in self.comparisons):
                self._run_objects(experiment, files)

    def _note_methods(self) -> None:
        """How the options changed what was compared."""
        if self.request.rename:
            pairs = ", ".join(f"{old!r} with {new!r}" for old, new in self.request.rename.items())
            self.notes.append(f"renamed tensors were matched: {pairs}")
        if any(call.state for call in self._calls):
            self.notes.append(
                "both models ran several steps in a session, the optimized one with its state's outputs fed back; "
                "those were compared with the original's variables after each step"
            )
        if racing := [label for call in self._calls for label in call.racing]:
            self.notes.append(
                f"outputs such as {racing[0]!r} read variables that others write in no fixed order, "
                "so they were computed first, in a run of their own"
            )

    def _refuse_side_effects(self) -> None:
        before, after = [], []
        for call in self._calls:
            fed = set(filter(self.original.can_make_up, call.inputs.values()))
            before += self.original.needed(call.outputs.values(), fed)
            fed = {name for name, source in call.optimized_inputs if source in fed}
            after += self.optimized.needed(call.optimized_outputs.values(), fed)
        for subject, needed in ((self.original, before), (self.optimized, after)):
            safety.refuse_side_effects(subject, subject.nodes(needed), subject.loading_nodes())
            if self._are_saved_models:
                paths = [("signatures", call.signature) for call in self._calls if call.signature]
                called = [name for path in paths for name in saved_objects.functions_at(subject, path)]
                called += subject.gradient_functions if self._stays_trainable else []
                loading = subject.function_nodes(saved_objects.loading_functions(subject))
                loading += subject.nodes(subject.needed(subject.default_init_ops, subject.asset_paths))
                safety.refuse_side_effects(subject, subject.function_nodes(called), loading)
        self._functions = list(filter(self._is_safe, self._functions))

    def _is_safe(self, call: FunctionCall) -> bool:
        """Nobody asked for a saved function by name, so one that has side effects in the original is left out."""
        try:
            nodes = self.original.function_nodes(saved_objects.functions_at(self.original, call.path))
            safety.refuse_side_effects(self.original, nodes, [])
        except InputError as refusal:
            row = Comparison(call.labels[0], Status.NOT_RUN, str(refusal), kind=Kind.FUNCTION, is_optional=True)
            self.comparisons.append(row)
            return False
        nodes = self.optimized.function_nodes(saved_objects.functions_at(self.optimized, call.path))
        safety.refuse_side_effects(self.optimized, nodes, [])
        return True

    def _run_sessions(self, files: ExitStack) -> Experiment[GraphCall] | None:
        calls = self._calls
        if self._stays_trainable and collections.serialized_entries(self.original.meta_graph, "trainable_variables"):
            calls = calls if self.original.has_objects else _with_gradients(calls)
        calls = [*calls, content_call(self.original, self.optimized, self._calls)]
        failures = []
        for loader in loaders_of(self.original):
            before = loader(self.original, calls, self._given, files, None)
            try:
                experiment = Experiment(before, calls, self.request.tolerance)
            except RunFailure as failure:
                failures.append(failure)
                continue
            after = self._loader_of_optimized(before)(self.optimized, calls, self._given, files, before)
            comparisons = experiment.judge(after)
            differs = any((row.kind, row.status) == (Kind.OUTPUT, Status.DIFFERS) for row in comparisons)
            if differs and self._accept_answers_of_objects(experiment, files):
                comparisons = experiment.comparisons()
            self._add(after.name, comparisons)
            self._note_help(before, after, failures)
            self._keep_trials(experiment)
            return experiment
        self.comparisons += [
            Comparison(label, Status.NOT_RUN, str(failures[-1]), is_optional=call.is_optional)
            for call in self._calls
            for label in call.labels
        ]
        return None

    def _keep_trials(self, experiment: Experiment[GraphCall]) -> None:
        for call in self._calls[:1]:
            random = experiment.random_labels(call)
            outputs = {label: name for label, name in call.optimized_outputs.items() if label not in random}
            for feed, answer in zip(experiment.feeds(call), experiment.answers(call), strict=True):
                renamed = {name: feed[source] for name, source in call.optimized_inputs if source in feed}
                values = {name: value for label, name in outputs.items() if (value := answer.get(label)) is not None}
                self.trials.append(Trial(renamed, values))

    def _accept_answers_of_objects(self, sessions: Experiment[GraphCall], files: ExitStack) -> bool:
        """Whether the optimized model gave, in a session, an answer that the original gives only as objects.

        A session finds an anonymous table empty, for example. Freezing keeps the entries that the objects have.
        """
        if not (self._are_saved_models and self.original.has_objects):
            return False
        calls = self._signature_calls(sessions)
        try:
            objects = Experiment(ObjectLoader(self.original, files, None), [*calls.values()], self.request.tolerance)
        except RunFailure:
            return False
        labels = [label for call, same in calls.items() for label in sessions.accept_too(call, objects.answers(same))]
        if labels:
            self.notes.append(
                f"the original answers differently in its two loaders, as at {labels[0]!r}; "
                f"the optimized model gives the answers that it has with {ObjectLoader.name}"
            )
        return bool(labels)

    def _loader_of_optimized(self, before: SessionLoader) -> type[SessionLoader]:
        """That of its format, unless the original is too broken for its own."""
        own = loaders_of(self.optimized)[0]
        if type(before) is not loaders_of(self.original)[0]:
            return max(own, type(before), key=LOADERS.index)
        has_no_weights = before.filled and self.original.checkpoint is self.optimized.checkpoint is None
        return MetaGraphLoader if has_no_weights and own is SavedModelLoader else own

    def _note_help(self, before: SessionLoader, after: SessionLoader, failures: list[RunFailure]) -> None:
        if isinstance(before, PartialLoader):
            self.notes.append(
                "TensorFlow cannot load the whole original, so both models ran without their other nodes, "
                "recorded shapes and placement"
            )
        elif failures:
            self._note_failure(loaders_of(self.original)[0].name, failures[0])
        if before.filled:
            self.notes.append(f"{len(before.filled):,} variables are in no checkpoint, so they got seeded values")
        if inherited := after.filled - before.filled:
            self.notes.append(
                f"the optimized file holds no values for {len(inherited):,} variables; they got the original's"
            )

    def _note_failure(self, loader: str, failure: RunFailure) -> None:
        self.notes.append(f"{loader} cannot load the original, so it was not tried on the optimized model: {failure}")

    def _signature_calls(self, sessions: Experiment[GraphCall] | None) -> dict[GraphCall, FunctionCall]:
        """The calls that objects can repeat. They can be fed no inner tensor of the original, and no state."""
        if sessions is None or self.request.cut_at or self.request.feed or self.original.is_rewritten:
            return {}
        return {
            call: saved_objects.signature_call(self.original, call, feeds)
            for call in self._calls
            if call.signature and not call.state and (feeds := sessions.feeds(call))
        }

    def _run_objects(self, sessions: Experiment[GraphCall] | None, files: ExitStack) -> None:
        calls = list(self._signature_calls(sessions).values())
        names = NewNames(self.original.meta_graph, self.request.rename)
        for call in () if self.optimized.has_objects else calls:  # objects keep their keys
            call.new_inputs, call.new_outputs = (names.of_signature(call.name, side) for side in ("inputs", "outputs"))
        calls += self._functions
        for call in calls:
            call.may_be_random |= draws_random_numbers(self.original.function_nodes(call.functions))
        if self._stays_trainable and self.original.has_objects:
            calls = _with_gradients(calls)
        calls += [saved_objects.content_call()] if self.optimized.has_objects else []
        before = ObjectLoader(self.original, files, None)
        try:
            experiment = Experiment(before, calls, self.request.tolerance)
        except RunFailure as failure:
            self._note_failure(before.name, failure)
            return
        comparisons = experiment.judge(ObjectLoader(self.optimized, files, before))
        self._add(before.name, comparisons)
        if not_run := [row for row in comparisons if (row.kind, row.status) == (Kind.OUTPUT, Status.NOT_RUN)]:
            self.notes.append(
                f"with {before.name} the original cannot compute {len(not_run):,} outputs, so they were compared only "
                f"in a session: at {not_run[0].name!r}, {not_run[0].detail}"
            )

    def _add(self, loader: str, comparisons: list[Comparison]) -> None:
        """An output keeps one row, however many loaders it went through."""
        rows = {(row.kind, row.name): row for row in self.comparisons}
        for row in comparisons:
            if row.status is Status.DIFFERS and self.loaders:
                row = replace(row, detail=f"with {loader}, {row.detail}")
            key = row.kind, row.name
            rows[key] = merged(rows[key], row) if key in rows else row
        self.comparisons = list(rows.values())
        self.loaders.append(loader)


def _with_gradients(calls: list[C]) -> list[C]:
    def gradient(call: C) -> C:
        return replace(call, labels=[call.name], kind=Kind.GRADIENT, is_optional=True)

    return [each for call in calls for each in ((call, gradient(call)) if call.has_gradient else (call,))]
