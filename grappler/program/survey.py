"""The constants of a model, which reports and `inspect` both show."""

import heapq
from collections.abc import Iterator
from itertools import islice
from operator import itemgetter
from typing import Any

from grappler.functions.body import Scope
from grappler.functions.module import Module
from grappler.graph.core import Graph
from grappler.ops.facts import Shape
from grappler.schema import dtypes
from grappler_core import queries
from grappler_core.flags import CONST


def json_shape(shape: Shape) -> list[int | None] | None:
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


def _largest_constants(graph: Graph, limit: int) -> Iterator[tuple[int, int]]:
    sizes = sorted(queries.constant_sizes(graph), key=itemgetter(0), reverse=True)
    return islice(((size, node) for size, node in sizes if graph.kind(node).n_inputs == 0), limit)


def list_constants(module: Module, limit: int) -> list[dict[str, Any]]:
    """The largest ones."""
    found = [(size, scope, node) for scope in module.scopes() for size, node in _largest_constants(scope.graph, limit)]
    return [
        {
            "name": scope.graph.name(node),
            "in_function": scope.name,
            "dtype": dtypes.name_of(scope.graph.kind(node).attrs["dtype"]),
            "shape": json_shape(scope.graph.kind(node).attrs["value"].shape),
            "bytes": n_bytes,
        }
        for n_bytes, scope, node in heapq.nlargest(limit, found, key=lambda entry: entry[0])
    ]
