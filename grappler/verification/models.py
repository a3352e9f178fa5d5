"""Two model files: which of their MetaGraphs stand for each other."""

from collections.abc import Sequence
from contextlib import ExitStack
from dataclasses import replace

from grappler.errors import InputError
from grappler.formats.checkpoint import Checkpoint
from grappler.formats.model import Container, MetaGraph, ModelFile
from grappler.formats.reading import select_meta_graphs
from grappler.program.program import Program
from grappler.verification.calls import find_cuts
from grappler.verification.comparison import WEIGHT_TOLERANCES, Comparison, Status
from grappler.verification.locating import locate_difference
from grappler.verification.pair import Pair
from grappler.verification.reference import Reference
from grappler.verification.request import Request
from grappler.verification.runtime import quiet_tensorflow
from grappler.verification.subject import Subject
from grappler.verification.verdict import Verdict


def verify_models(
    original: ModelFile, optimized: ModelFile, request: Request, programs: Sequence[Program] = ()
) -> Verdict:
    """Each MetaGraph of the original that the options choose, against the one with the same tags.

    `programs` are those that `optimized` was written from, if they are known.
    """
    if request.checkpoint is not None:
        Checkpoint(request.checkpoint)  # says what is wrong with it better than TensorFlow would
    if request.tolerance is None:
        storages = {request.weights, *(weight.stored_as for program in programs for weight in program.weights)}
        request = replace(request, tolerance=max((WEIGHT_TOLERANCES[s] for s in storages if s), default=None))
    verdict = Verdict()
    asked = chosen = select_meta_graphs(original, None if request.tags is None else list(request.tags))
    if len(optimized.meta_graphs) == 1 and len(asked) > 1:
        chosen = select_meta_graphs(original, _tags_of_sole(optimized))
        verdict.comparisons += [
            Comparison(_prefix(other).strip(), Status.NOT_RUN, "the optimized model has no such tags", is_optional=True)
            for other in asked
            if other is not chosen[0]
        ]
    for meta_graph in chosen:
        (other,) = select_meta_graphs(optimized, meta_graph.tags if len(optimized.meta_graphs) > 1 else None)
        after = replace(Subject.of(optimized, other), extra_init_ops=request.init_ops)
        if after.container is Container.META_GRAPH and after.checkpoint is None:
            # A .meta file is restored from the checkpoint that it came with.
            after.checkpoint = Subject.of(original, meta_graph, request.checkpoint).checkpoint
        cuts = find_cuts(after, request.cut_at, request.rename)
        if programs:
            program = next((each for each in programs if each.source.tags == meta_graph.tags), programs[0])
            after.learn_from(program)
            cuts = program.cuts
        with ExitStack() as files:
            reference = Reference(original, meta_graph, request, files)
            pair = Pair(reference.subject, after, reference.request, cuts)
            pair.notes += reference.notes
            with quiet_tensorflow():
                pair.run()
                verdict.add(pair, _prefix(meta_graph) if len(chosen) > 1 else "")
                if request.locate and verdict.mismatch and not verdict.location:
                    verdict.location = locate_difference(reference.subject, after, reference.request, cuts)
    return verdict


def _tags_of_sole(model: ModelFile) -> list[str]:
    if not (tags := model.meta_graphs[0].tags):
        raise InputError(f"{model.label} stands for only one of the original's MetaGraphs; say which with --tags")
    return tags


def _prefix(meta_graph: MetaGraph) -> str:
    return f"[{','.join(meta_graph.tags)}] "
