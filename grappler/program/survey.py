"""Figures about a graph that reports and `inspect` both show."""

import heapq
import re
from itertools import islice
from typing import Any

import numpy as np

from grappler.functions.body import Scope
from grappler.functions.calls import USES_FUNCTION
from grappler.functions.module import Module
from grappler.graph.core import Graph
from grappler.ops.facts import Shape
from grappler.ops.traits import PLACEHOLDERS
from grappler.schema import dtypes
from grappler_core import queries
from grappler_core.flags import CONST, EFFECT, REF_OUTPUT

MAX_LIKELY_OUTPUTS = 20

_ASIDE_SCOPES = re.compile(
    r"(^|/)(gradients|gradient_tape|save|Initializer|AssignMovingAvg)(_\d+)?/|/(switch_[tf]|pred_id)$"
)
_ASIDE_OPS = re.compile(r"Summary|Save|Restore|Initialized|Apply|Assign|^_(Send|Retval)$")


def plain_shape(shape: Shape) -> list[int | None] | None:
    """For JSON: None for an unknown rank or size."""
    return None if shape is None else [size if isinstance(size, int) else None for size in shape]


def constant_sizes(module: Module) -> list[tuple[int, Scope, int]]:
    """(encoded bytes, scope, node) of each well-formed Const."""
    return [
        (module.catalog.encoded_size(kind), scope, node)
        for scope in module.scopes()
        for node in scope.graph.having(CONST)
        if (kind := scope.graph.kind(node)).n_inputs == 0
    ]


def list_constants(module: Module, limit: int) -> list[dict[str, Any]]:
    """The largest ones."""
    return [
        {
            "name": scope.graph.name(node),
            "in_function": scope.name,
            "dtype": dtypes.name_of(scope.graph.kind(node).attrs["dtype"]),
            "shape": plain_shape(scope.graph.kind(node).attrs["value"].shape),
            "bytes": n_bytes,
        }
        for n_bytes, scope, node in heapq.nlargest(limit, constant_sizes(module), key=lambda entry: entry[0])
    ]


def likely_outputs(graph: Graph) -> list[str]:
    """Nodes whose value nothing reads, gradients and summaries aside. Those that follow from an input come first."""
    is_aside = np.array([bool(_ASIDE_SCOPES.search(graph.name(node))) for node in range(graph.n_nodes)], bool)
    is_aside[graph.with_ops({op for op in graph.count_ops() if _ASIDE_OPS.search(op)})] = True
    is_read = np.zeros(graph.n_nodes, bool)
    is_read[np.asarray(graph.producers)[np.repeat(~is_aside, np.diff(graph.indptr))]] = True
    from_input = queries.downstream_of(graph, graph.with_ops(PLACEHOLDERS))
    ends = sorted(np.flatnonzero(~is_read & ~is_aside).tolist(), key=lambda node: not from_input[node])
    return [graph.name(node) for node in islice((node for node in ends if _computes(graph, node)), MAX_LIKELY_OUTPUTS)]


def hint_at_outputs(graph: Graph) -> str:
    """A clause to end a message with, or nothing."""
    names = likely_outputs(graph)[:5]
    return f"; likely outputs for --fetch: {', '.join(names)}" if names else ""


def _computes(graph: Graph, node: int) -> bool:
    kind = graph.kind(node)
    if not graph.inputs(node) or graph.has(graph.inputs(node)[0][0], REF_OUTPUT):
        return False
    return kind.n_inputs is None or bool(
        kind.output_types and (graph.has(node, USES_FUNCTION) or not graph.has(node, EFFECT))
    )
