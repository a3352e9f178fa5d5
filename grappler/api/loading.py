"""From whatever `optimize` takes to Programs that are its own to change."""

from collections.abc import Sequence
from dataclasses import replace
from typing import Any

from grappler.api.item import GrapplerItem, fed_names, kept_names
from grappler.api.options import Options
from grappler.api.planning import make_plan
from grappler.formats.model import MetaGraph, ModelFile
from grappler.formats.reading import read_model, select_meta_graphs
from grappler.functions.body import SPLICE_BYTES, Scope
from grappler.graph.names import node_name
from grappler.passes.driver import Plan
from grappler.program.program import Program, can_be_fine_tuned
from grappler.program.recorded_shapes import without_recorded_shapes
from grappler.program.roles import Roles
from grappler.schema.messages import Message


class Loaded:
    """A model that `load` has read, and that may have been edited since. `grappler.ir.Program` is one."""

    _is_edited = False
    _reshaped: frozenset[Scope] = frozenset()  # the graphs in which an edit may have changed a shape

    def __init__(self, program: Program, options: Options, plan: Plan) -> None:
        self._program, self._options, self._plan = program, options, plan


def resolve(model: Any, given: Options, notes: list[str]) -> tuple[Options, Plan]:
    """The options that hold, and their passes. A loaded model brings its own, which count unless given anew."""
    options = model._options.updated(given) if isinstance(model, Loaded) else given
    plan = make_plan(options, notes)
    if isinstance(model, GrapplerItem):
        plan = replace(plan, optimize_functions=model.optimize_function_library)
    elif isinstance(model, Loaded):
        plan = replace(plan, optimize_functions=model._plan.optimize_functions)
    return options, plan


def file_of(model: Any) -> ModelFile:
    """As it is now."""
    if not isinstance(model, Loaded):
        return read_model(model.graph if isinstance(model, GrapplerItem) else model)
    program = model._program
    program.file.check_unchanged()
    return replace(program.file, meta_graphs=[_current(model)], notes=[*program.file.notes])


def load_programs(model: Any, options: Options, plan: Plan) -> list[Program]:
    """One for each MetaGraph that the options choose."""
    stays_trainable, ops = not (options.for_serving or options.for_graph_def), plan.declared_ops
    if isinstance(model, Loaded):
        programs = [_copy(model, options, stays_trainable, ops)]
    elif isinstance(model, GrapplerItem):
        programs = [_program_of_item(model, options, ops)]
    else:
        file = read_model(model, options.rewrites_weights)
        programs = [
            Program.load(
                file, source, _roles_of(options), stays_trainable and can_be_fine_tuned(file, source.header), ops
            )
            for source in select_meta_graphs(file, None if options.tags is None else list(options.tags))
        ]
    for program in programs:
        program.checkpoint = options.checkpoint or program.checkpoint
        program.file.copies = [*program.file.copies, *options.copies]
    return programs


def _roles_of(options: Options) -> Roles:
    return Roles([*options.fetch], [*options.feed], [*options.keep])


def _program_of_item(item: GrapplerItem, options: Options, ops: Sequence[Message]) -> Program:
    file = read_model(item.graph, options.rewrites_weights)
    roles = Roles([*item.fetch], fed_names(item), opaque=[item.save_op, item.restore_op]) + _roles_of(options)
    program = Program.load(file, file.meta_graphs[0], roles, not item.allow_non_differentiable_rewrites, ops)
    graph = program.module.top.graph
    roles.keep += [name for name in kept_names(item) if graph.find(node_name(name)) is not None]
    return program


def _current(model: Loaded) -> MetaGraph:
    with without_recorded_shapes(model._reshaped):
        return MetaGraph(model._program.meta_graph, model._program.module.chunks(SPLICE_BYTES))


def _copy(model: Loaded, options: Options, stays_trainable: bool, ops: Sequence[Message]) -> Program:
    """Read anew from its bytes, as passes change a module in place."""
    program = model._program
    program.file.check_unchanged()
    file = replace(program.file, notes=[*program.file.notes], mapped=[*program.file.mapped])
    file.spares_memory |= options.rewrites_weights
    old, module = program.roles, program.module
    named = options.fetch or old.fetch, options.feed or old.feed, options.keep or old.keep, old.opaque
    roles = Roles(*map(list, named))
    ops = [*ops, *module.catalog.model_ops.values()]
    read = Program.load(file, _current(model), roles, stays_trainable and module.differentiable, ops)
    return replace(
        program,
        file=file,
        meta_graph=read.meta_graph,
        module=read.module,
        roles=roles,
        cuts=dict(program.cuts),
        state=list(program.state),
    )
