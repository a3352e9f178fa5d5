"""What other importers need of a frozen file."""

from collections.abc import Iterator
from contextlib import contextmanager

from grappler.functions.module import Module
from grappler.graph.core import Edit
from grappler.ops.traits import CASES, IFS, WHILES
from grappler.schema.messages import Message

_LOWERING = "_lower_using_switch_merge"


def asks_for_lowering(node_def: Message) -> bool:
    return _LOWERING in node_def.attr and node_def.attr[_LOWERING].b and node_def.op in IFS | CASES | WHILES


def forbid_lowering(module: Module) -> None:
    """tf2onnx runs TensorFlow's Grappler first, and cannot convert the Switches that it would lower a While to."""
    for scope in module.scopes():
        if nodes := [
            node for node in scope.graph.with_ops(IFS | CASES | WHILES) if _LOWERING in scope.graph.kind(node).attrs
        ]:
            edit = Edit(scope.graph)
            for node in nodes:
                edit.rewrite(node, module.library.settle(module.catalog.modified(edit.kind(node), without=[_LOWERING])))
            scope.graph = edit.commit()


@contextmanager
def without_lowering(module: Module) -> Iterator[None]:
    """`forbid_lowering`, for the time being."""
    graphs = {scope: scope.graph for scope in module.scopes()}
    forbid_lowering(module)
    try:
        yield
    finally:
        for scope, graph in graphs.items():
            scope.graph = graph
