"""`optimize`: a model in, a Result out."""

import time
from dataclasses import replace
from typing import Any

from grappler.api.config import make_plan
from grappler.api.item import GrapplerItem, fed_names, kept_names
from grappler.api.options import VERIFY_OPTIONS, Options
from grappler.api.result import Result
from grappler.api.steps import run_steps
from grappler.errors import InputError
from grappler.formats.reading import read_model, select_meta_graphs
from grappler.graph.names import node_name
from grappler.program.program import Program, can_be_fine_tuned
from grappler.program.roles import Roles
from grappler.rewrite.context import Context
from grappler.rewrite.trace import Progress, Trace


def optimize(model: Any, **options: Any) -> Result:
    """Optimize a model, which is left as it is.

    `model` is a path, a serialized GraphDef, a GraphDef or MetaGraphDef (ours or TensorFlow's), or a
    GrapplerItem. The options are those of the command line, with `_` for `-`: `fetch`, `feed`, `keep`,
    `tags`, `signature`, `passes`, `skip`, `config`, `erase_noinline`, `aggressive`, `freeze`,
    `checkpoint`, `format`, `layout`, `cut_at`, `bind`, `shape`, and `verify` with its `inputs`, `tolerance` and
    `allow_side_effects`. Raises GrapplerError.
    """
    return run(model, Options.of(options))


def run(model: Any, options: Options, progress: Progress = lambda _: None) -> Result:
    if options.verify:
        from grappler.api import verifying

        verifying.require_tensorflow()  # if it is missing, say so before any work
    elif ignored := [name for name in VERIFY_OPTIONS if getattr(options, name) != getattr(Options, name)]:
        raise InputError(f"the option {ignored[0]} is for verifying; give verify too")
    start, notes = time.perf_counter(), list[str]()
    plan = make_plan(options, notes)
    if isinstance(model, GrapplerItem):
        plan = replace(plan, optimize_functions=model.optimize_function_library)
    programs = load_programs(model, options)
    file = programs[0].file
    file.notes += notes
    contexts = [Context(program.module, plan.settings, Trace(None, progress, notes=file.notes)) for program in programs]
    try:
        for program, context in zip(programs, contexts, strict=True):
            run_steps(program, options, plan, context)
    except MemoryError:
        raise InputError(f"there is not enough memory for {file.label}") from None
    seconds, verification = time.perf_counter() - start, None
    if options.verify:
        progress("running both models in TensorFlow")
        verification = verifying.verify_result(model, Result(programs, contexts, options.format, seconds), options)
    return Result(programs, contexts, options.format, seconds, verification)


def load_programs(model: Any, options: Options) -> list[Program]:
    """One for each MetaGraph that the options choose."""
    if isinstance(model, GrapplerItem):
        programs = [_program_of_item(model, options)]
    else:
        file = read_model(model)
        stays_trainable = not (options.for_serving or options.for_graph_def)
        programs = [
            Program.load(file, source, _roles_of(options), stays_trainable and can_be_fine_tuned(file, source.header))
            for source in select_meta_graphs(file, None if options.tags is None else list(options.tags))
        ]
    for program in programs:
        program.checkpoint = options.checkpoint
    return programs


def _roles_of(options: Options) -> Roles:
    return Roles([*options.fetch], [*options.feed], [*options.keep])


def _program_of_item(item: GrapplerItem, options: Options) -> Program:
    file = read_model(item.graph)
    roles = Roles([*item.fetch], fed_names(item), opaque=[item.save_op, item.restore_op]) + _roles_of(options)
    program = Program.load(file, file.meta_graphs[0], roles, not item.allow_non_differentiable_rewrites)
    graph = program.module.top.graph
    roles.keep += [name for name in kept_names(item) if graph.find(node_name(name)) is not None]
    return program
