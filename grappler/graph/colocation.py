"""Mends `_class` attributes that name a node which is gone: TensorFlow refuses to import them."""

from grappler.graph.attributes import encode_colocation
from grappler.graph.core import Edit, Graph
from grappler_core import queries


def repair_colocation(graph: Graph) -> Graph:
    """Those that were placed with a missing node are placed with the first of them instead."""
    nodes = queries.colocated_with_missing(graph)
    if not nodes:
        return graph
    edit = Edit(graph)
    heirs: dict[str, str] = {}
    for node in nodes:
        name = graph.name(node)
        targets = {
            target if graph.find(target) is not None else heirs.setdefault(target, name)
            for target in graph.colocation(node)
        }
        edit.place(node, colocation=encode_colocation(sorted(targets - {name})))
    return edit.commit()
