"""Lets the report and `explain` show a step after the rounds as they show a pass."""

import time
from collections.abc import Iterator
from contextlib import contextmanager

from grappler.rewrite.context import Context
from grappler.rewrite.trace import PassRun


@contextmanager
def recorded(context: Context, name: str) -> Iterator[None]:
    module, trace = context.module, context.trace
    start, n_nodes, before = time.perf_counter(), module.count_nodes(), module.top.graph
    context.scope = module.top
    trace.start(name, "")
    yield
    trace.lost(before, module.top.graph, "is dropped: it lost its last consumer")
    number, seconds = trace.runs[-1].round if trace.runs else 1, time.perf_counter() - start
    trace.runs.append(PassRun(name, number, n_nodes, module.count_nodes(), seconds, dict(trace.hits)))
