"""Optimize with the default pipeline and some passes besides, to try those apart from the rest of a target."""

from dataclasses import replace

from grappler.api.loading import load_programs, resolve
from grappler.api.options import Options
from grappler.api.result import Result
from grappler.api.steps import finish, prepare
from grappler.rewrite.context import Context


def optimize_with(passes, model, **given):
    options, plan = resolve(model, Options.of(given), notes=[])
    plan = replace(plan, passes=(*plan.passes, *passes))
    (program,) = load_programs(model, options, plan)
    context = Context(program.module, plan.settings)
    prepare(program, options, plan, context)
    finish(program, options, plan, context)
    return Result([program], [context], options.format, 0.0)
