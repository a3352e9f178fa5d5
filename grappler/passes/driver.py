"""Runs passes over a module, in rounds, until nothing changes."""

import time
from dataclasses import dataclass, field

from grappler.errors import GrapplerError, PassError, checks_itself
from grappler.functions.body import Scope
from grappler.functions.calls import USES_FUNCTION
from grappler.graph.core import Graph
from grappler.passes.table import Run, Runnable
from grappler.rewrite.context import Context, Settings
from grappler.rewrite.trace import PassRun
from grappler.schema.messages import Message

MAX_ROUNDS = 100
MAX_ROUNDS_WITHOUT_GAIN = 20  # in which the module does not become smaller than ever


@dataclass(frozen=True)
class Plan:
    passes: tuple[Runnable, ...]
    n_rounds: int | None = None  # at most; None: until nothing changes
    min_graph_nodes: int = 0  # smaller graphs and bodies are left alone
    optimize_functions: bool = True
    settings: Settings = field(default_factory=Settings)
    declared_ops: tuple[Message, ...] = ()  # OpDefs that patterns name, without which such nodes would be unknown
    fallbacks: tuple[Runnable, ...] = ()  # a target's, which join the passes once those have settled
    last_passes: tuple[Runnable, ...] = ()  # a target's, for rounds of their own at the end
    checks_itself: bool = field(default_factory=checks_itself)

    def has(self, name: str) -> bool:
        return any(entry.name == name for entry in self.passes)


def run_plan(plan: Plan, context: Context) -> None:
    module, runs = context.module, context.trace.runs
    n_nodes = n_fewest = module.count_nodes()
    n_without_gain = 0
    for round_number in range(1, (plan.n_rounds or MAX_ROUNDS) + 1):
        n_earlier_runs = len(runs)
        changed, n_nodes = _run_round(plan, context, round_number, n_nodes)
        if not changed and not module.repair_colocation():  # mended nodes may be equal now
            return
        if any(scope is not module.top for scope in changed):  # what callers concluded may no longer hold
            module.refresh_calls()
            for scope in module.scopes():
                if scope.graph.has_any(USES_FUNCTION):
                    scope.settled.clear()
        n_without_gain += n_nodes >= n_fewest
        n_fewest = min(n_fewest, n_nodes)
        if n_without_gain == MAX_ROUNDS_WITHOUT_GAIN:
            break
    module.repair_colocation()
    if plan.n_rounds is None:
        _give_up(context, runs[n_earlier_runs:])


def _give_up(context: Context, last_round: list[PassRun]) -> None:
    busy = [f"{rule} (in {run.name})" for run in last_round for rule in run.rules]
    busy = busy or [run.name for run in last_round if run.nodes_before != run.nodes_after] or ["some passes"]
    text = f"stopped after {last_round[-1].round} rounds, while these still changed the graph: {', '.join(busy)}"
    context.trace.give_up(text)


def _run_round(plan: Plan, context: Context, number: int, n_nodes: int) -> tuple[list[Scope], int]:
    """Returns the graphs that changed, and the module's new number of nodes."""
    context.start_round()
    changed: list[Scope] = []
    for entry in plan.passes:
        context.trace.progress(f"round {number}: {entry.name}, {n_nodes:,} nodes")
        run = entry.run  # loading it takes no part of its time
        start, n_changed = time.perf_counter(), len(changed)
        if (hits := _run_pass(entry.name, run, plan, context, changed)) is not None:
            n_before, n_nodes = n_nodes, context.module.count_nodes() if len(changed) > n_changed else n_nodes
            seconds = time.perf_counter() - start
            context.trace.runs.append(PassRun(entry.name, number, n_before, n_nodes, seconds, hits))
    return changed, n_nodes


def _run_pass(name: str, run: Run, plan: Plan, context: Context, changed: list[Scope]) -> dict[str, int] | None:
    """Run it wherever it may find something new. Returns its rules' hits, or None if that was nowhere."""
    trace = context.trace
    hits: dict[str, int] | None = None
    for scope in context.module.scopes() if plan.optimize_functions else [context.module.top]:
        before = scope.graph
        if scope.settled.get(name) is before or before.n_nodes < plan.min_graph_nodes:
            continue
        hits = hits or {}
        context.scope = scope
        trace.start(name, scope.name)
        try:
            scope.graph = run(before, context)
        except (GrapplerError, MemoryError):
            raise
        except Exception as error:
            raise PassError(f"{_where(name, scope)} failed: {type(error).__name__}: {error}") from error
        if scope.graph is before:
            scope.settled[name] = before
            continue
        for rule, count in trace.hits.items():
            hits[rule] = hits.get(rule, 0) + count
        changed.append(scope)
        trace.lost(before, scope.graph, "is dropped: it lost its last consumer")
        if plan.checks_itself:
            _verify(name, scope, before)
    return hits


def _where(name: str, scope: Scope) -> str:
    return f"the pass {name}, in " + (f"the function {scope.name!r}," if scope.name else "the top graph,")


def _verify(name: str, scope: Scope, before: Graph) -> None:
    from grappler.graph.verifier import find_new_faults

    if faults := find_new_faults(before, scope.graph):
        raise PassError(f"{_where(name, scope)} broke it: {'; '.join(faults[:10])}")
