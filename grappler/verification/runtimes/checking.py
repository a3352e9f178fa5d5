"""Whether a converted model gives the answers that the original gave in TensorFlow."""

from typing import Any

import numpy as np

from grappler.errors import MismatchError
from grappler.graph.names import find_tensor
from grappler.program.program import Program
from grappler.schema.dtypes import Array
from grappler.targets.converter import Handover
from grappler.verification.comparison import WEIGHT_TOLERANCES, Status, compare
from grappler.verification.loaders.base import RunFailure
from grappler.verification.pair import Trial
from grappler.verification.runtimes.apart import run_apart
from grappler.verification.runtimes.table import RUNTIMES

DEFAULT_TOLERANCE = 1e-3  # other kernels add in another order, and approximate some functions


def check_in_runtime(
    target: str, program: Program, model: Handover, trials: list[Trial], tolerance: float | None
) -> dict[str, Any]:
    """The "runtime" of a report's verification. MismatchError if the model does not convert, or answers otherwise."""
    if (runtime := RUNTIMES[target]).lacking:
        lacking = " and ".join(runtime.lacking)
        return _untried(runtime.title, f"it needs {lacking}; install the `{target}` extra of tf-grappler")
    defaults = _defaults_of_inputs(program, model)
    trials = [
        trial
        for trial in trials
        if all(end.tensor in trial.feed | defaults for end in model.inputs)
        and any(end.tensor in trial.answers for end in model.outputs)
    ]
    if not trials:
        return _untried(runtime.title, "the original gave no answers to compare with")
    if program.has_state_as_io:  # the later ones start from another state
        trials = trials[:1]
    if tolerance is None:
        tolerance = max([DEFAULT_TOLERANCE, *(WEIGHT_TOLERANCES[w.stored_as] for w in program.weights if w.stored_as)])
    feeds = [[np.asarray((defaults | trial.feed)[end.tensor]) for end in model.inputs] for trial in trials]
    try:
        answers = run_apart(target, model, feeds)
    except RunFailure as failure:
        raise MismatchError(
            f"the models agree in TensorFlow, but the result fails in {runtime.title}{_sizes(model, feeds)}: {failure}"
        ) from None
    rows = []
    for index, end in enumerate(model.outputs):
        runs = zip(trials, answers, strict=True)
        pairs = [(t.answers[end.tensor], got[index]) for t, got in runs if end.tensor in t.answers]
        if pairs:
            rows.append(compare(end.key, [want for want, _ in pairs], [_like(*pair) for pair in pairs], tolerance))
    for row in rows:
        if row.status is Status.DIFFERS:
            raise MismatchError(
                f"the models agree in TensorFlow, but differ in {runtime.title}: at {row.name!r}, {row.detail}"
            )
    summary = f"converted, it agrees in {runtime.title} too"
    return {"name": runtime.title, "tried": True, "summary": summary, "outputs": [row.to_json() for row in rows]}


def _sizes(model: Handover, feeds: list[list[Array]]) -> str:
    """A runtime may refuse an image that is smaller than a kernel, of which TensorFlow makes an empty tensor."""
    for end, value in zip(model.inputs, feeds[0], strict=True):
        if end.shape is None or None in end.shape[1:]:
            return f", with {end.key!r} of the shape {list(value.shape)} (see --shape and --inputs)"
    return ""


def _untried(title: str, reason: str) -> dict[str, Any]:
    return {"name": title, "tried": False, "summary": f"not tried in {title}: {reason}", "outputs": []}


def _defaults_of_inputs(program: Program, model: Handover) -> dict[str, Array]:
    graph, defaults = program.module.top.graph, {}
    for end in model.inputs:
        node, _ = find_tensor(graph, end.tensor, "input")
        if graph.op(node) == "PlaceholderWithDefault" and graph.is_constant(source := graph.inputs(node)[0][0]):
            defaults[end.tensor] = graph.kind(source).value
    return {tensor: value for tensor, value in defaults.items() if value is not None}


def _like(want: Array, got: Array) -> Array:
    """Runtimes have other ways to hold text, integers and scalars."""
    got = np.asarray(got)
    if want.dtype == object:
        texts = [text.encode() if isinstance(text, str) else text for text in got.ravel().tolist()]
        return np.array(texts, object).reshape(got.shape)
    got = got.reshape(()) if want.shape == () and got.size == 1 else got
    return got.astype(want.dtype) if got.dtype.kind == want.dtype.kind else got
