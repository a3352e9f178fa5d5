"""The steps of a run, in their order. Those that few runs take are imported when one does."""

from grappler.api.options import Options
from grappler.deploy.trimming import forget_training, keep_signatures
from grappler.passes.driver import Plan, run_plan
from grappler.program import collections
from grappler.program.program import Program
from grappler.rewrite.context import Context


def run_steps(program: Program, options: Options, plan: Plan, context: Context) -> None:
    if options.for_graph_def:
        forget_training(program, keeps_signatures=options.for_serving or not program.roles.fetch)
    if options.signature:
        keep_signatures(program, options.signature)
    if options.cut_at or options.bind or options.shape:
        from grappler.deploy.inputs import change_inputs

        change_inputs(program, options.cut_at, options.bind, options.shape, context)
    if options.freeze:
        from grappler.deploy.freezing import freeze

        freeze(program, plan, context)
    elif (options.cut_at or options.bind or options.shape) and program.meta_graph.HasField("object_graph_def"):
        context.trace.notes.append(
            "only the serving graph gets the new inputs; for tf.saved_model.load too, add --freeze"
        )
    _run_passes(program, plan, context)
    if options.freeze and options.for_graph_def:
        from grappler.deploy.importers import forbid_lowering

        forbid_lowering(program.module)


def _run_passes(program: Program, plan: Plan, context: Context) -> None:
    program.mark_roles()
    run_plan(plan, context)
    collections.drop_stale_contexts(program.meta_graph, program.module.graph_read, program.module.top.graph)
