"""The call to time and its inputs: found on one model, and then put to each that stands for it."""

import tempfile
from collections.abc import Mapping, Sequence
from contextlib import ExitStack, suppress
from dataclasses import replace
from functools import cached_property
from pathlib import Path
from typing import NamedTuple

import numpy as np

from grappler import protos
from grappler.deploy.values import is_compatible
from grappler.errors import InputError
from grappler.formats.model import Container
from grappler.formats.prefixes import VARIABLES_PREFIX
from grappler.graph.names import node_name
from grappler.ops.facts import Shape
from grappler.ops.traits import PLACEHOLDERS, VARIABLES
from grappler.program import signatures
from grappler.rewrite.values import plain_shape
from grappler.timing.jobs import SessionJob
from grappler.verification import safety
from grappler.verification.calls import GraphCall, plan_calls
from grappler.verification.ends import find_ends
from grappler.verification.feeds import Given
from grappler.verification.loaders.base import RunFailure, Values
from grappler.verification.loaders.sessions import SessionLoader, loaders_of
from grappler.verification.loaders.staging import staged_folder
from grappler.verification.request import Request
from grappler.verification.runtime import quiet_tensorflow
from grappler.verification.subject import Subject

IMAGE_SIDE, SEQUENCE_LENGTH = 224, 32  # for unknown sizes after the first, which is a batch of one


class _Trial(NamedTuple):
    feed: Values  # by the reference's tensors
    variables: Values  # as the reference starts, for the models that take their state as inputs


class Workload:
    def __init__(self, reference: Subject, request: Request, cuts: Mapping[str, str] | None = None) -> None:
        """`cuts` has the placeholder that the other models have for each tensor of --cut-at."""
        self.reference, self._cuts = reference, cuts or {}
        self._request = _narrowed(request, reference)
        self.call = self._call_of(reference)
        self._given = Given.of(self._request, reference, [self.call])

    def _call_of(self, subject: Subject) -> GraphCall:
        (call,) = plan_calls(self.reference, subject, self._request, self._cuts)
        return call

    @cached_property
    def _trial(self) -> _Trial:
        """Finding it runs the reference, in this process."""
        reference = self.reference
        self._refuse_side_effects(
            reference, [*self.call.outputs.values()], {*filter(reference.can_make_up, self.call.inputs.values())}
        )
        try:
            with ExitStack() as files, quiet_tensorflow():
                loader = loaders_of(reference)[0](reference, [self.call], self._given, files, None)
                feed = _find_feed(loader, self.call)
                return _Trial(feed, loader.first_values if self._request.state_as_io else {})
        except RunFailure as failure:
            raise InputError(
                f"cannot time {reference.label}: {failure}. To run it otherwise, see --inputs, --shape and --fetch"
            ) from None

    def describe_inputs(self) -> dict[str, dict[str, object]]:
        feed = self._trial.feed
        values = {label: feed[name] for label, name in self.call.inputs.items() if name in feed}
        return {
            label: {"dtype": "string" if value.dtype == object else value.dtype.name, "shape": list(value.shape)}
            for label, value in values.items()
        }

    def fits(self, subject: Subject) -> bool:
        """Whether that model has the outputs, and can compute them from these inputs."""
        if subject is self.reference:
            return True
        if (call := self._call_of(subject)).fault:
            return False
        feed = self._feed_of(subject, call)
        needed = subject.needed([*call.optimized_outputs.values(), *feed], feed)
        return all(
            name in feed and is_compatible(feed[name].shape, _declared_shape(subject, name))
            for name in (f"{node}:0" for node in needed if subject.op(node) in PLACEHOLDERS)
        )

    def job(self, subject: Subject, files: ExitStack, n_threads: int | None = None) -> SessionJob:
        """For a model that fits. Temporary files last as long as `files`."""
        call = self._call_of(subject)
        fetch = [name if subject.has_value(name) else node_name(name) for name in call.optimized_outputs.values()]
        fetch += [pair.output for pair in call.state.values() if pair.output not in fetch]
        feed = self._feed_of(subject, call)
        self._refuse_side_effects(subject, fetch, {*feed})
        _require_weights(subject, subject.needed(fetch, feed))
        init_ops = [*map(node_name, subject.extra_init_ops if subject.main_ops else subject.init_ops)]
        path = _loadable_path(subject, files)
        return SessionJob(subject.label, path, subject.tags, init_ops, fetch, feed, n_threads, subject.asset_paths)

    def _feed_of(self, subject: Subject, call: GraphCall) -> Values:
        feed = {
            name: self._trial.feed[source]
            for name, source in call.optimized_inputs
            if source in self._trial.feed and subject.has(name)
            if not (source in self._given.bound and subject.op(name) == "Const")
        }
        feed |= {pair.input: self._trial.variables[name] for name, pair in call.state.items()}
        return feed | {name: np.array(path) for name, path in subject.asset_paths.items() if call.reads_assets}

    def _refuse_side_effects(self, subject: Subject, fetch: Sequence[str], fed: set[str]) -> None:
        if not self._request.allow_side_effects:
            safety.refuse_side_effects(subject, subject.nodes(subject.needed(fetch, fed)), subject.loading_nodes())


def _narrowed(request: Request, subject: Subject) -> Request:
    """To one call: of the named tensors, or else of one signature, or else of all the ends of the graph."""
    if request.fetch:
        return request
    if keys := request.signature or signatures.serving_keys(subject.meta_graph):
        return replace(request, signature=(keys[0],))
    if not (ends := find_ends(subject)):
        raise InputError(f"no output of {subject.label} is known; name some with --fetch")
    return replace(request, fetch=tuple(ends))


def _require_weights(subject: Subject, needed: list[str]) -> None:
    unset = {name for name in needed if subject.op(name) in VARIABLES}.difference(subject.needed(subject.init_ops))
    if unset and (subject.checkpoint is None or subject.container is Container.GRAPH_DEF):
        advice = "freeze it first" if subject.container is Container.GRAPH_DEF else "give --checkpoint"
        raise InputError(f"cannot time {subject.label}: variables such as {min(unset)!r} have no values; {advice}")


def _declared_shape(subject: Subject, placeholder: str) -> Shape:
    node = subject.find(placeholder)
    assert node is not None
    return subject.module.shapes.declared_shape(subject.graph.kind(node))


def _find_feed(loader: SessionLoader, call: GraphCall) -> Values:
    """Verifying likes inputs to be tiny. Sizes like those of a real request come first here."""
    given, subject = loader.given, loader.subject
    declared = {
        name: _declared_shape(subject, name) for name in call.inputs.values() if subject.op(name) in PLACEHOLDERS
    }
    shapes = {name: plain for name, shape in (declared | given.shapes).items() if (plain := plain_shape(shape))}
    with loader.load() as session:
        for guess in (_realistic, _batch_of_one):
            loader.given = replace(given, shapes=given.shapes | {name: guess(shape) for name, shape in shapes.items()})
            with suppress(RunFailure):
                return session.find_feeds(call)[0]
        loader.given = given
        return session.find_feeds(call)[0]


def _batch_of_one(shape: Sequence[int | None]) -> tuple[int | None, ...]:
    return (1 if shape[0] is None else shape[0], *shape[1:])


def _realistic(shape: Sequence[int | None]) -> tuple[int | None, ...]:
    guesses = (1, IMAGE_SIDE, IMAGE_SIDE, None) if len(shape) == 4 else (1, *[SEQUENCE_LENGTH] * len(shape))
    return tuple(guess if size is None else size for size, guess in zip(shape, guesses, strict=False))


def _loadable_path(subject: Subject, files: ExitStack) -> Path:
    """A SavedModel as it is. A MetaGraph becomes one, and a GraphDef becomes a binary file."""
    if subject.container is Container.GRAPH_DEF:
        path = Path(files.enter_context(tempfile.TemporaryDirectory()), "graph.pb")
        path.write_bytes(subject.data)
        return path
    if subject.folder is not None and subject.checkpoint in (None, subject.folder / VARIABLES_PREFIX):
        return subject.folder
    meta_graph = protos.MetaGraphDef(graph_def=subject.graph_def)
    meta_graph.MergeFrom(subject.meta_graph)
    return files.enter_context(staged_folder(subject, meta_graph))
