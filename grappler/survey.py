"""Figures about a graph that reports and `inspect` both show."""

import heapq
from typing import Any

import numpy as np

from grappler.functions.body import Scope
from grappler.functions.module import Module
from grappler.graph.facts import Shape
from grappler.graph.traits import PLACEHOLDERS
from grappler.schema import dtypes
from grappler_core.flags import CONST, EFFECT
from grappler_core.graph import Graph

MAX_LIKELY_OUTPUTS = 20

_BOOKKEEPING = ("Summary", "Save", "Restore", "IsInitialized", "IsVariable")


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
    """Nodes that compute something which nothing reads. Those that follow from an input come first."""
    is_read = np.zeros(graph.n_nodes, bool)
    is_read[np.asarray(graph.producers)] = True
    from_input = graph.downstream_of(graph.with_ops(PLACEHOLDERS))
    ends = sorted(np.flatnonzero(~is_read).tolist(), key=lambda node: not from_input[node])
    names = []
    for node in ends:
        op, name = graph.op(node), graph.name(node)
        is_bookkeeping = any(word in op for word in _BOOKKEEPING) or name.startswith(("save/", "save_", "gradients"))
        has_value = graph.kind(node).n_inputs is None or (
            graph.kind(node).output_types and not graph.flags(node) & EFFECT
        )
        if graph.inputs(node) and (has_value or "Call" in op) and not is_bookkeeping:
            names.append(name)
            if len(names) == MAX_LIKELY_OUTPUTS:
                break
    return names
