"""Which passes the options ask for, and with which settings."""

from dataclasses import replace
from typing import TYPE_CHECKING

from grappler.api.config import plan_of
from grappler.api.options import Options
from grappler.errors import InputError
from grappler.passes.driver import Plan
from grappler.passes.table import PASSES, Runnable, passes_named
from grappler.targets.table import target_named

if TYPE_CHECKING:
    from grappler.rewrite.runner import RulePass


def make_plan(options: Options, notes: list[str]) -> Plan:
    rule_passes = _rule_passes(options)
    target = target_named(options.target) if options.target else None
    target_passes, last_passes = (target.passes, target.last_passes) if target else (_shape_passes(options), ())
    converter = target.converter if target else None
    fallbacks = target.fallbacks if target else ()
    others = [*rule_passes, *target_passes, *fallbacks, *last_passes]
    skipped = passes_named(*options.skip, among=others)
    if options.config is not None and options.passes is not None:
        raise InputError("give either passes or a config, not both")
    if options.config is not None:
        plan = plan_of(options.config, notes)
    elif options.passes is not None:
        plan = Plan(passes_named(*options.passes, among=others), n_rounds=1)
    else:
        plan = Plan(tuple([entry for entry in PASSES if entry.by_default]))
    passes = list(plan.passes)
    if options.layout and not plan.has("layout"):
        passes += passes_named("layout")
    # Before arithmetic, a user's pattern meets the graph as it was written. In the next round it meets the other form.
    place = next((index for index, entry in enumerate(passes) if entry.name == "arithmetic"), len(passes))
    passes[place:place] = [entry for entry in rule_passes if entry not in passes]
    if options.passes is None:
        passes += target_passes
    passes = [entry for entry in passes if entry not in skipped]
    # A target is a request for its rewrites, which may change the rounding.
    asked_for = (*(passes if options.aggressive else target_passes), *fallbacks, *last_passes)
    inexact = frozenset(entry.name for entry in asked_for)
    settings = replace(
        plan.settings,
        aggressive=plan.settings.aggressive | inexact,
        erase_noinline=options.erase_noinline or plan.settings.erase_noinline or converter is not None,
        converter_fuses=converter.fuses if converter else None,
        layout=options.layout or plan.settings.layout,
        one_device=bool(options.freeze or options.weights),
    )
    declared = tuple([op_def for entry in rule_passes for op_def in entry.declared_ops])
    fallbacks, last_passes = (
        tuple([entry for entry in stage if entry not in skipped and options.passes is None])
        for stage in (fallbacks, last_passes)
    )
    plan = replace(plan, passes=tuple(passes), fallbacks=fallbacks, last_passes=last_passes)
    return replace(plan, settings=settings, declared_ops=declared)


def _shape_passes(options: Options) -> tuple[Runnable, ...]:
    """A frozen model's fixed sizes reach its tensor lists too, without which TF Lite refuses an RNN."""
    if not (options.shape and options.freeze):
        return ()
    from grappler.targets.lowerings.list_shapes import ListShapes

    return (ListShapes(),)


def _rule_passes(options: Options) -> list["RulePass"]:
    if not options.rules:
        return []
    from grappler.api.user_rules import passes_of

    return passes_of(options.rules)
