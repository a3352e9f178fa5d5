"""Runs passes over a module, in rounds, until nothing changes."""

import importlib
import os
import time
from collections import Counter
from collections.abc import Callable
from dataclasses import dataclass, field
from functools import cache
from types import ModuleType
from typing import TypeAlias

from grappler.errors import GrapplerError, PassError
from grappler.functions.body import Scope
from grappler.functions.calls import USES_FUNCTION
from grappler.graph.core import Graph
from grappler.passes.base.context import Context, Settings

# In the order in which they run. Each is a module of grappler.passes, imported when it first runs.
PASS_NAMES = (
    "pruning",
    "function",
    "debug_stripper",
    "loop",
    "dependency",
    "constfold",
    "shape",
    "common_subgraph_elimination",
    "arithmetic",
    "fold_batch_norms",
    "layout",
)
OFF_BY_DEFAULT = frozenset({"debug_stripper", "layout"})
MAX_ROUNDS = 20

Pass: TypeAlias = Callable[[Graph, Context], Graph]
Progress: TypeAlias = Callable[[str], None]


@dataclass(frozen=True)
class Plan:
    passes: tuple[str, ...]
    max_rounds: int = MAX_ROUNDS
    min_graph_nodes: int = 0  # smaller graphs and bodies are left alone
    optimize_functions: bool = True
    settings: Settings = field(default_factory=Settings)


@dataclass
class PassRun:
    name: str
    round: int
    nodes_before: int
    nodes_after: int
    seconds: float
    rules: dict[str, int]


def run_plan(plan: Plan, context: Context, progress: Progress | None = None) -> list[PassRun]:
    module, runs = context.module, []
    n_nodes = module.count_nodes()
    for round_number in range(1, plan.max_rounds + 1):
        context.round_memory.clear()
        changed: list[Scope] = []
        for name in plan.passes:
            if progress is not None:
                progress(f"round {round_number}: {name}, {n_nodes:,} nodes")
            run = _load_pass(name).run
            start, n_changed = time.perf_counter(), len(changed)
            if (hits := _run_pass(name, run, plan, context, changed)) is not None:
                n_before, n_nodes = n_nodes, module.count_nodes() if len(changed) > n_changed else n_nodes
                runs.append(PassRun(name, round_number, n_before, n_nodes, time.perf_counter() - start, dict(hits)))
        if not changed and not module.repair_colocation():  # mended nodes may be equal now
            return runs
        if any(scope is not module.top for scope in changed):  # what callers concluded may no longer hold
            module.refresh_calls()
            for scope in module.scopes():
                if scope.graph.has_any(USES_FUNCTION):
                    scope.settled.clear()
    module.repair_colocation()
    return runs


@cache
def _load_pass(name: str) -> ModuleType:
    return importlib.import_module(f"grappler.passes.{name}")


def _run_pass(name: str, run: Pass, plan: Plan, context: Context, changed: list[Scope]) -> Counter[str] | None:
    """Run it wherever it may find something new. Returns its rules' hits, or None if that was nowhere."""
    context.pass_name, verifies = name, os.environ.get("GRAPPLER_VERIFY_PASSES")
    hits: Counter[str] | None = None
    for scope in context.module.scopes() if plan.optimize_functions else [context.module.top]:
        before = scope.graph
        if scope.settled.get(name) is before or before.n_nodes < plan.min_graph_nodes:
            continue
        hits = Counter() if hits is None else hits
        context.scope = scope
        context.hits.clear()
        n_notes = len(context.journal.notes) if context.journal else 0
        try:
            scope.graph = run(before, context)
        except (GrapplerError, MemoryError):
            raise
        except Exception as error:
            raise PassError(f"{_where(name, scope)} failed: {type(error).__name__}: {error}") from error
        if scope.graph is before:
            scope.settled[name] = before
            continue
        hits.update(context.hits)
        changed.append(scope)
        if context.watched(before) is not None and context.watched(scope.graph) is None:
            assert context.journal is not None
            if all(note.text.startswith(("stays", "is not")) for note in context.journal.notes[n_notes:]):
                context.note("is dropped: it lost its last consumer")
        if verifies:
            _verify(name, scope, before)
    return hits


def _where(name: str, scope: Scope) -> str:
    return f"the pass {name}, in " + (f"the function {scope.name!r}," if scope.name else "the top graph,")


def _verify(name: str, scope: Scope, before: Graph) -> None:
    from grappler.graph.verifier import find_new_faults

    if faults := find_new_faults(before, scope.graph):
        raise PassError(f"{_where(name, scope)} broke it: {'; '.join(faults[:10])}")
