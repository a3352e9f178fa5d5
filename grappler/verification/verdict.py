"""The outcome of verifying, for `grappler verify` and for --verify."""

import tempfile
from dataclasses import asdict, dataclass, field, replace
from pathlib import Path
from typing import Any

from grappler.errors import InputError, MismatchError
from grappler.formats.checkpoint import Checkpoint, write_checkpoint
from grappler.formats.model import MetaGraph, ModelFile
from grappler.formats.reading import read_model, select_meta_graphs
from grappler.program.program import Program
from grappler.verification.calls import find_cuts
from grappler.verification.comparison import Comparison, Status
from grappler.verification.experiment import Experiment
from grappler.verification.request import Request
from grappler.verification.runtime import import_tensorflow
from grappler.verification.subject import Subject

_MAX_OUTPUTS_NAMED = 3


@dataclass
class Verdict:
    outputs: list[Comparison] = field(default_factory=list)
    notes: list[str] = field(default_factory=list)
    guessed: set[str] = field(default_factory=set)  # outputs that neither the user nor the model named

    def add(self, experiment: Experiment, prefix: str = "") -> None:
        self.outputs += [replace(output, name=prefix + output.name) for output in experiment.run()]
        self.guessed |= {prefix + label for call in experiment.calls if call.is_guessed for label in call.outputs}
        self.notes += [note for note in experiment.notes if note not in self.notes]

    def _having(self, status: Status) -> list[Comparison]:
        return [output for output in self.outputs if output.status is status]

    def check(self) -> None:
        """MismatchError if the models differ; InputError if the original cannot run, so that nobody knows."""
        if differing := self._having(Status.DIFFERS):
            raise MismatchError(f"the models differ: {_describe(differing)}")
        not_run = self._having(Status.NOT_RUN)
        if len(not_run) == len(self.outputs) or any(output.name not in self.guessed for output in not_run):
            raise InputError(
                f"cannot verify, because the original cannot run: {_describe(not_run)}. "
                "If it needs other inputs, see --inputs, --shape and --feed"
            )

    @property
    def summary(self) -> str:
        """Once `check` has passed."""
        n_agreeing, n_outputs = len(self._having(Status.AGREES)), len(self.outputs)
        if not n_agreeing:
            return "inconclusive: the original is random, so no values were compared"
        if n_agreeing < n_outputs:
            return f"no difference in {n_agreeing:,} of {n_outputs:,} outputs; the others are random or cannot run"
        return "the models agree" + (f" on {n_outputs:,} outputs" if n_outputs > 1 else "")

    def to_json(self) -> dict[str, Any]:
        outputs = [asdict(output) | {"status": output.status.value} for output in self.outputs]
        is_complete = len(self._having(Status.AGREES)) == len(outputs)
        return {"complete": is_complete, "summary": self.summary, "outputs": outputs, "notes": self.notes}


def _describe(outputs: list[Comparison]) -> str:
    by_detail = {output.detail: output.name for output in reversed(outputs)}
    shown = [f"at {name!r}, {detail}" for detail, name in reversed(by_detail.items())][:_MAX_OUTPUTS_NAMED]
    return "; ".join(shown) + (f" (and {len(outputs) - len(shown):,} more)" if len(outputs) > len(shown) else "")


def verify_models(original_path: str, optimized_path: str, request: Request) -> Verdict:
    """Each MetaGraph of the original that the options choose, against the one with the same tags."""
    import_tensorflow()
    original, optimized = read_model(original_path), read_model(optimized_path)
    chosen = select_meta_graphs(original, None if request.tags is None else list(request.tags))
    if len(optimized.meta_graphs) == 1 and len(chosen) > 1:
        chosen = select_meta_graphs(original, _tags_of_sole(optimized))
    verdict = Verdict()
    for meta_graph in chosen:
        (other,) = select_meta_graphs(optimized, meta_graph.tags if len(optimized.meta_graphs) > 1 else None)
        before, after = _subject_of_original(original, meta_graph, request), Subject.of(optimized, other)
        experiment = Experiment(before, after, request, find_cuts(after, request.cut_at))
        verdict.add(experiment, _prefix(meta_graph, chosen))
    return verdict


def _tags_of_sole(model: ModelFile) -> list[str]:
    if not (tags := model.meta_graphs[0].tags):
        raise InputError(f"{model.label} stands for only one of the original's MetaGraphs; say which with --tags")
    return tags


def verify_programs(programs: list[Program], request: Request, init_ops: tuple[str, ...]) -> Verdict:
    """Finished programs against the model that they read."""
    model, chosen = programs[0].file, [program.source for program in programs]
    verdict = Verdict()
    for program, meta_graph in zip(programs, chosen, strict=True):
        before = replace(_subject_of_original(model, meta_graph, request), extra_init_ops=init_ops)
        data = memoryview(b"".join(program.module.chunks(1)))
        after = replace(before, label="the optimized model", data=data, meta_graph=program.meta_graph)
        with tempfile.TemporaryDirectory() as folder:
            if program.is_frozen:
                after.checkpoint = Path(folder, "variables") if program.new_checkpoint else None
                if after.checkpoint is not None:
                    write_checkpoint(after.checkpoint, program.new_checkpoint)
            verdict.add(Experiment(before, after, request, program.cuts), _prefix(meta_graph, chosen))
    return verdict


def _subject_of_original(model: ModelFile, meta_graph: MetaGraph, request: Request) -> Subject:
    if request.checkpoint is not None:
        Checkpoint(request.checkpoint)  # says what is wrong with it better than TensorFlow would
    return Subject.of(model, meta_graph, request.checkpoint)


def _prefix(meta_graph: MetaGraph, chosen: list[MetaGraph]) -> str:
    return f"[{','.join(meta_graph.tags)}] " if len(chosen) > 1 else ""
