"""The contexts of TensorFlow 1's conds and loops, which list their nodes for gradients that are added after loading."""

from collections import defaultdict

from grappler.graph.core import Graph
from grappler.graph.names import node_name
from grappler.program.references import Path, Reference
from grappler.schema.fields import Use
from grappler.schema.messages import Message
from grappler_core.prune import close_fanin

_ENTRY = slice(3)  # of a path: "collection_def", the key and the position


def _nodes_by_context(references: list[Reference]) -> dict[Path, set[str]]:
    """A nested context counts as part of the outermost."""
    contexts = defaultdict(set)
    for reference in references:
        if reference.use is Use.CONTEXT:
            contexts[reference.path[_ENTRY]].add(node_name(reference.name))
    return contexts


def comes_from_outside(reference: Reference) -> bool:
    """Whether it is a tensor that a context only reads. A loader does not look those up."""
    return reference.path[-2:] == ("external_values", reference.name)


def needed_context_nodes(references: list[Reference], graph: Graph) -> list[str]:
    """All that is listed by each context that the graph's roots run. A gradient needs such a context whole."""
    contexts = _nodes_by_context(references)
    if not contexts:
        return []
    is_needed = close_fanin(graph)
    outside = _nodes_by_context(list(filter(comes_from_outside, references)))  # needed or not, they tell nothing
    return [
        name
        for context, names in contexts.items()
        if any((node := graph.find(name)) is not None and is_needed[node] for name in names - outside[context])
        for name in names
    ]


def drop_stale_contexts(meta_graph: Message, references: list[Reference], before: Graph, after: Graph) -> None:
    """Drop each context that names a node which is gone, or is something else now."""

    def is_lost(name: str) -> bool:
        old, new = before.find(name), after.find(name)
        return old is not None and (new is None or before.op(old) != after.op(new))

    for (_, key, position), names in reversed(_nodes_by_context(references).items()):
        if any(map(is_lost, names)):
            collection = meta_graph.collection_def[key]
            entries = collection.bytes_list.value or collection.any_list.value
            del entries[position]
            if not entries:
                del meta_graph.collection_def[key]
