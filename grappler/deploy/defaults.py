"""--strip-defaults: an older TensorFlow refuses an attribute that it does not know, even at its default value."""

from collections.abc import Iterable
from functools import cache

from grappler.graph.core import Edit, Graph
from grappler.program.program import Program
from grappler.schema.messages import Message, serialize
from grappler.schema.ops import registered_ops


@cache
def _defaults_of(op: str) -> dict[str, bytes]:
    attrs = registered_ops()[op].attr if op in registered_ops() else ()
    return {attr.name: serialize(attr.default_value) for attr in attrs if attr.HasField("default_value")}


def _at_default(op: str, attrs: Message) -> list[str]:
    return [name for name, default in _defaults_of(op).items() if name in attrs and serialize(attrs[name]) == default]


def strip_node_defs(nodes: Iterable[Message]) -> None:
    for node in nodes:
        for name in _at_default(node.op, node.attr):
            del node.attr[name]


def strip_defaults(program: Program) -> None:
    """After the last rewrite, which may write any attribute."""
    module = program.module
    module.top.graph = _stripped(module.top.graph)
    for function in module.functions():
        if function.body is not None:
            function.body.graph = _stripped(function.body.graph)
        else:
            strip_node_defs((definition := function.definition()).node_def)
            function.data = serialize(definition)
    program.meta_graph.meta_info_def.stripped_default_attrs = True


def _stripped(graph: Graph) -> Graph:
    catalog, edit = graph.catalog, Edit(graph)
    ops = set(filter(_defaults_of, graph.count_ops()))
    stripped = {
        kind: catalog.modified(kind, without=names)
        for kind in graph.kinds_with_ops(ops)
        if (names := _at_default(kind.op, catalog.attr_protos(kind)))
    }
    for node in graph.with_ops({kind.op for kind in stripped}):
        if (kind := graph.kind(node)) in stripped:
            edit.rewrite(node, stripped[kind])
    return edit.commit()
