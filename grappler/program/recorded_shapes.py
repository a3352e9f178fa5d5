"""The shapes that a model writes down, on its nodes and in its signatures. TensorFlow refuses ones that are stale."""

from collections.abc import Iterable, Iterator
from contextlib import contextmanager

from grappler.functions.body import Scope
from grappler.functions.module import Module
from grappler.functions.traversal import post_order
from grappler.graph.attributes import shape_proto
from grappler.graph.core import Edit
from grappler.graph.names import split_name
from grappler.program import signatures
from grappler.program.program import Program
from grappler.schema.messages import Message
from grappler_core.flags import FETCHABLE


def inferred_shapes(module: Module, tensor_infos: Iterable[Message]) -> list[Message | None]:
    """As TensorShapeProtos. None for a tensor that the top graph lacks."""
    graph = module.top.graph
    if not (tensors := [(graph.find(name), port) for name, port in (split_name(info.name) for info in tensor_infos)]):
        return []
    facts = module.shapes.analyze(graph)
    return [None if node is None else shape_proto(facts.of((node, port)).shape) for node, port in tensors]


def output_infos(program: Program) -> list[Message]:
    entries = [program.meta_graph.signature_def[key].outputs for key in signatures.serving_keys(program.meta_graph)]
    return [outputs[key] for outputs in entries for key in sorted(outputs)]


def with_callers(module: Module, changed: Scope) -> list[Scope]:
    """The graph, and those that run it."""
    library = module.library

    def runs_it(scope: Scope) -> bool:
        callees = post_order(library.named_by_graph(scope.graph), library.named_by_function)
        return any(function.body is changed for function in callees)

    return [changed, *filter(runs_it, module.scopes())]


@contextmanager
def without_recorded_shapes(scopes: Iterable[Scope]) -> Iterator[None]:
    """For the time being, so that the views of these graphs stay good."""
    graphs = {scope: scope.graph for scope in scopes}
    try:
        for scope, graph in graphs.items():
            edit = Edit(graph.marked(everywhere=FETCHABLE))
            edit.drop_side_data()
            scope.graph = edit.commit()
        yield
    finally:
        for scope, graph in graphs.items():
            scope.graph = graph
