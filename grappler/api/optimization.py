"""`optimize`: a model in, a Result out."""

import time
from functools import partial
from typing import Any

from grappler.api.collector import full_collections_postponed
from grappler.api.loading import load_programs, resolve
from grappler.api.options import VERIFY_OPTIONS, Options
from grappler.api.result import Result
from grappler.api.steps import finish, prepare
from grappler.errors import InputError
from grappler.passes.driver import Plan
from grappler.rewrite.context import Context
from grappler.rewrite.trace import Progress, Trace
from grappler.targets.handover import note_other_signatures
from grappler.targets.table import target_named


def optimize(model: Any, **options: Any) -> Result:
    """Optimize a model, which is left as it is.

    `model` is a path or URL, a serialized GraphDef, a GraphDef or MetaGraphDef (ours or TensorFlow's), a GrapplerItem,
    or what `load` gave. The options are those of the command line, with `_` for `-`; docs/reference.md lists them.
    Raises GrapplerError.
    """
    return run(model, Options.of(options))


def run(model: Any, given: Options, progress: Progress = lambda _: None) -> Result:
    notes = list[str]()
    options, plan = resolve(model, given, notes)
    optimize_by = partial(_optimize, given=given, options=options, notes=notes, progress=progress)
    if options.tune:
        from grappler.api.tuning import tune

        return tune(model, options, plan, optimize_by, progress)
    if options.verify:
        from grappler.api import verifying

        verifying.require_tensorflow()  # if it is missing, say so before any work
    elif ignored := [name for name in VERIFY_OPTIONS if getattr(options, name) != getattr(Options, name)]:
        raise InputError(f"the option {ignored[0]} is for verifying; give verify too")
    result = optimize_by(model, plan)
    if options.verify:
        progress("running both models in TensorFlow")
        result._verification = verifying.verify_result(model, result, options)
    return result


@full_collections_postponed()
def _optimize(model: Any, plan: Plan, given: Options, options: Options, notes: list[str], progress: Progress) -> Result:
    start = time.perf_counter()
    programs = load_programs(model, given, plan)
    file = programs[0].file
    file.notes += notes

    def at_each_step(message: str) -> None:
        file.check_unchanged()  # reading a mapped file that has shrunk would kill the process
        progress(message)

    contexts = [
        Context(program.module, plan.settings, Trace(None, at_each_step, notes=file.notes)) for program in programs
    ]
    try:
        for program, context in zip(programs, contexts, strict=True):
            prepare(program, given, plan, context)
            finish(program, options, plan, context)
    except MemoryError:
        raise InputError(f"there is not enough memory for {file.label}") from None
    result = Result(programs, contexts, options.format, time.perf_counter() - start)
    result._converter = target_named(options.target).converter if options.target else None
    if result._converter is not None:
        note_other_signatures(programs[0], file.notes)
    return result
