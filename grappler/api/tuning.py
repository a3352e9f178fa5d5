"""--tune: optimize a model in each way that may suit this machine, and keep the fastest that verifies."""

import hashlib
import sys
import tempfile
from collections.abc import Callable, Iterator
from contextlib import ExitStack
from dataclasses import replace
from functools import cached_property, partial
from pathlib import Path
from typing import Any

from grappler.api.options import Options
from grappler.api.result import Result
from grappler.api.verifying import request_of, require_tensorflow, verify_result
from grappler.errors import InputError
from grappler.formats.reading import read_model
from grappler.ops.traits import WHILES
from grappler.passes.driver import Plan
from grappler.rewrite.trace import Progress
from grappler.targets.serving.loops import LoopPass
from grappler.targets.serving.variants import VARIANTS, Variant
from grappler.timing.figures import Timing
from grappler.timing.jobs import Job
from grappler.timing.race import race
from grappler.timing.tournament import Tournament
from grappler.timing.workload import Workload
from grappler.verification.reference import Reference
from grappler.verification.subject import Subject


def tune(
    model: Any, options: Options, plan: Plan, optimize: Callable[[Any, Plan], Result], progress: Progress
) -> Result:
    if options.target != "serving":
        raise InputError("the option tune is for stock TensorFlow; give the target serving too")
    require_tensorflow()  # if it is missing, say so before any work
    if isinstance(model, str) and model == "-":
        model = sys.stdin.buffer.read()  # each candidate starts from it
    search = _Search(plan, partial(optimize, model))
    candidates = search.distinct_results()
    chosen, best = next(candidates)
    progress("running both models in TensorFlow")
    verifications = {chosen.name: verify_result(model, best, options)}

    def verify(variant: Variant, result: Result) -> None:
        progress(f"verifying {variant.name}")
        verifications[variant.name] = verify_result(model, result, options)

    def timed(jobs: list[Job]) -> list[Timing]:
        return race(jobs, advance=lambda message, _: progress(f"tuning: {message}"))

    with ExitStack() as files:
        stage, tournament = _Stage(model, options, best, files), None
        for variant, result in candidates:
            tournament = tournament or Tournament(stage.job(chosen, best), timed)
            if tournament.challenge(stage.job(variant, result), partial(verify, variant, result)):
                chosen, best = variant, result
                search.adopt(variant)
    if tournament is None:
        best._source.notes.append("there was nothing to tune: each candidate comes out the same")
        best._tuning = {"chosen": chosen.name, "inputs": {}, "candidates": []}
    else:
        best._source.notes += [chosen.caveat] if chosen.caveat else []
        best._tuning = tournament.to_json() | {"inputs": stage.workload.describe_inputs()}
    best._verification = verifications[chosen.name]
    return best


class _Search:
    """Makes the candidates one by one, each from the plan of the best so far."""

    def __init__(self, plan: Plan, optimize: Callable[[Plan], Result]) -> None:
        self._plan, self._optimize = plan, optimize

    def adopt(self, variant: Variant) -> None:
        self._plan = self._plan_with(variant)

    def distinct_results(self) -> Iterator[tuple[Variant, Result]]:
        """A variant that changes nothing in this model is left out."""
        seen, has_loops = set[bytes](), True
        for variant in VARIANTS:
            if isinstance(variant.changed_pass, LoopPass) and not has_loops:
                continue
            result, digest = self._optimize(self._plan_with(variant)), hashlib.sha256()
            has_loops = any(WHILES & program.module.count_ops_read().keys() for program in result._programs)
            for chunks in result._graphs:
                for chunk in chunks:
                    digest.update(chunk)
            if digest.digest() not in seen:
                seen.add(digest.digest())
                yield variant, result

    def _plan_with(self, variant: Variant) -> Plan:
        changed = variant.changed_pass
        return replace(self._plan, passes=tuple(changed if p.name == changed.name else p for p in self._plan.passes))


class _Stage:
    """Writes candidates to disk, and finds them inputs: the same for all, and such as the original takes."""

    def __init__(self, model: Any, options: Options, first: Result, files: ExitStack) -> None:
        self._request, self._program, self._files = request_of(model, options), first._programs[0], files

    @cached_property
    def workload(self) -> Workload:
        program = self._program
        reference = Reference(program.file, program.source, self._request, self._files)
        return Workload(reference.subject, reference.request, program.cuts)

    def job(self, variant: Variant, result: Result) -> Job:
        folder = Path(self._files.enter_context(tempfile.TemporaryDirectory()), variant.name)
        notes = list(result._source.notes)
        result.save(folder)
        result._source.notes[:] = notes  # those of this trial are not the user's concern
        written = read_model(folder)
        subject = replace(Subject.of(written, written.meta_graphs[0]), label=variant.name)
        return self.workload.job(subject, self._files)
