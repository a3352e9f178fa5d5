"""The guarantee that a SavedModel comes out no larger than it went in, whatever the passes did."""

from typing import NamedTuple

from grappler import protos
from grappler.functions.body import SPLICE_BYTES, Scope
from grappler.functions.function import Function
from grappler.graph.core import Graph
from grappler.program.op_list import update_op_list
from grappler.program.program import Program


class Size(NamedTuple):
    n_nodes: int
    n_bytes: int

    def exceeds(self, limit: "Size") -> bool:
        return self.n_nodes > limit.n_nodes or self.n_bytes > limit.n_bytes


def undo_growth(program: Program, top_before: Graph) -> list[str]:
    """Put graphs back as they were until the model fits, and return their names; the top graph's is empty.

    Any of them can go back alone, since a function that changes its signature also changes its name.
    """
    module, source = program.module, program.source
    limit = Size(module.n_nodes_read, source.header.ByteSize() + sum(map(len, source.chunks)))
    if not _size(program).exceeds(limit):
        return []
    edited = [function for function in module.functions_read if function.is_edited]
    grown = [function for function in edited if _has_grown(function)]
    others = [function for function in edited if function not in grown]
    undone: list[str] = []
    for stage in (_originals(grown), {module.top: top_before}, _originals(others)):
        for scope, graph in stage.items():
            if scope.graph is not graph:
                scope.graph = graph
                undone.append(scope.name)
        if not _size(program).exceeds(limit):
            break
    return undone


def _size(program: Program) -> Size:
    module, meta_graph = program.module, protos.MetaGraphDef()
    meta_graph.CopyFrom(program.meta_graph)
    update_op_list(meta_graph, module)
    return Size(module.count_nodes(), meta_graph.ByteSize() + sum(map(len, module.chunks(SPLICE_BYTES))))


def _has_grown(function: Function) -> bool:
    size = Size(function.n_nodes, sum(map(len, function.chunks())))
    return size.exceeds(Size(function.n_nodes_in_data, len(function.data)))


def _originals(functions: list[Function]) -> dict[Scope, Graph]:
    return {f.body: f.graph_in_data for f in functions if f.body is not None and f.graph_in_data is not None}
