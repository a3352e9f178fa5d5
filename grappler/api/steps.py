"""The steps of a run, in their order. Those that few runs take are imported when one does."""

from dataclasses import replace
from operator import attrgetter

from grappler.api.options import SPECS, VERIFY_OPTIONS, Options
from grappler.api.recording import recorded
from grappler.deploy.trimming import forget_training, keep_signatures
from grappler.formats.model import Container
from grappler.graph.names import node_name
from grappler.passes.driver import Plan, run_plan
from grappler.passes.table import passes_named
from grappler.program.growth import undo_growth
from grappler.program.integrity import check_references, mend_references
from grappler.program.program import Program
from grappler.program.side_files import has_variables
from grappler.rewrite.context import Context
from grappler.targets.table import target_named

# With only these, as with none, a SavedModel does not grow.
_MODEST_OPTIONS = {"fetch", "feed", "keep", "tags", "skip", "checkpoint", "format", "verify", *VERIFY_OPTIONS}
_other_options = attrgetter(*SPECS.keys() - _MODEST_OPTIONS)
_ONLY_FOR_SERVING = "only the serving graph gets the new {}; for tf.saved_model.load too, add --freeze"


def prepare(program: Program, options: Options, plan: Plan, context: Context) -> None:
    """The steps that decide what the model is. `load` takes these too."""
    program.module.may_grow = not program.file.is_saved_model or _asks_for_more(options)
    if options.target and (converter := target_named(options.target).converter):
        program.module.reader_ops = converter.ops
    if options.signature:
        keep_signatures(program, options.signature)
    if any(program.module.top.graph.find(node_name(name)) is None for name in program.roles.fetch):
        from grappler.deploy.fetching import reach_fetches

        reach_fetches(program, context)
    if options.for_graph_def:
        forget_training(program, keeps_signatures=options.for_serving or not program.roles.fetch)
    if program.module.reader_ops is not None:
        from grappler.deploy.inputs import start_at_feeds

        start_at_feeds(program)
    if options.cut_at or options.bind or options.shape:
        from grappler.deploy.inputs import change_inputs

        program.module.trains_top_graph &= not options.cut_at  # the tensor may be inside a call
        change_inputs(program, options.cut_at, options.bind, options.shape, context)
    if options.inference:
        from grappler.deploy.inference import make_inference_model

        make_inference_model(program, plan, context)
    if options.freeze and not program.new_checkpoint:  # one that `load` froze has a saver of ours already
        _freeze(program, options, plan, context)
    elif options.weights and not program.is_frozen and (program.file.is_saved_model or has_variables(program)):
        context.trace.notes.append("--weights stores constants, so the model is frozen as by --freeze")
        _freeze(program, options, plan, context)
    if options.rename:
        from grappler.deploy.renaming import rename_ends

        rename_ends(program, options.rename)
    if options.clear_devices:
        from grappler.deploy.devices import clear_devices

        clear_devices(program)
    if program.meta_graph.HasField("object_graph_def"):
        if options.cut_at or options.bind or options.shape:
            context.trace.notes.append(_ONLY_FOR_SERVING.format("inputs"))
        if options.rename:
            context.trace.notes.append(_ONLY_FOR_SERVING.format("names"))


def _freeze(program: Program, options: Options, plan: Plan, context: Context) -> None:
    from grappler.deploy import averages
    from grappler.deploy.freezing import freeze

    if options.ema:
        averages.choose_averages(program)
    if options.state_as_io:
        from grappler.deploy.state import make_state_io

        make_state_io(program, context.trace.notes)
    freeze(program, plan, context)
    if options.ema:
        averages.freeze_averages(program, context.trace.notes)
    else:
        averages.note_ignored_averages(program, context.trace.notes)


def finish(program: Program, options: Options, plan: Plan, context: Context) -> None:
    program.module.may_grow |= _asks_for_more(options)
    # A list of passes, and a bare GraphDef, are pruned just as TensorFlow would.
    is_bare = program.file.format.container is Container.GRAPH_DEF
    if program.roles.fetch and not (program.is_frozen or is_bare) and options.passes is options.config is None:
        from grappler.program.initialization import keep_initializers

        keep_initializers(program, context.trace.notes)
    if is_bare and options.passes is options.config is None and options.target in (None, "opencv"):
        from grappler.targets import sparing

        (sparing.spare_open_sizes if options.target else sparing.spare_opencv)(program.module)
    _run_passes(program, plan, context)
    if program.state and program.module.reader_ops is not None:
        from grappler.deploy.freezing import release_tables

        release_tables(program, plan, context)
    if program.is_frozen:
        from grappler.deploy.devices import note_foreign_devices

        note_foreign_devices(program.module, context.trace.notes)
    if program.is_frozen and program.inference is None:
        from grappler.deploy.inference.notes import note_training_behaviour

        note_training_behaviour(program, context)
    if options.rewrites_weights:
        _place_weights(program, options, context)
    elif program.is_frozen:
        from grappler.deploy.slow_loading import note_slow_loading

        note_slow_loading(program.module, context.trace.notes)
    if program.is_frozen and not options.for_graph_def:
        from grappler.deploy.case_twins import separate_case_twins

        separate_case_twins(program)
    if program.is_frozen and options.for_graph_def:
        from grappler.deploy.importers import forbid_lowering

        forbid_lowering(program.module)
    for step in target_named(options.target).last_steps if options.target else ():
        step(program, context)
    if options.strip_defaults:
        from grappler.deploy.defaults import strip_defaults

        strip_defaults(program)
    keeps_meta_graph = not options.for_graph_def if options.format else program.file.is_saved_model
    check_references(program, will_be_loaded=keeps_meta_graph)


def _place_weights(program: Program, options: Options, context: Context) -> None:
    if options.target:
        in_checkpoint = target_named(options.target).restores_weights
    else:
        in_checkpoint = program.is_frozen and bool(options.format and options.format.container is Container.SAVED_MODEL)
    if options.weights:
        from grappler.deploy.shrinking import shrink_weights

        with recorded(context, "weights"):
            shrink_weights(program, context, options.weights, has_init_op=in_checkpoint)
    if in_checkpoint:
        from grappler.deploy.storing import store_weights

        with recorded(context, "checkpoint"):
            store_weights(program, context)


def _asks_for_more(options: Options) -> bool:
    """Whether the user wants some change, and would not have it undone for the sake of size."""
    return options.for_graph_def or _other_options(options) != _other_options(Options())


def _run_passes(program: Program, plan: Plan, context: Context) -> None:
    program.mark_roles()
    top_before = program.module.top.graph
    run_plan(plan, context)
    if plan.fallbacks:
        run_plan(replace(plan, passes=(*plan.passes, *plan.fallbacks)), context)
    if plan.last_passes:
        run_plan(replace(plan, passes=(*plan.last_passes, *passes_named("pruning"))), context)
    if not program.module.may_grow and (undone := undo_growth(program, top_before)):
        listed = ", ".join(repr(name) if name else "the top graph" for name in undone[:3])
        rest = f" and {len(undone) - 3} more" if len(undone) > 3 else ""
        context.trace.notes.append(f"left as they were, since the model would have grown: {listed}{rest}")
    mend_references(program)
