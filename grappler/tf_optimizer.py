"""A stand-in for `tensorflow.python.grappler.tf_optimizer`."""

from typing import Any

from grappler.api.item_builder import ItemConfig, item_from_meta_graph
from grappler.api.optimization import optimize
from grappler.schema.messages import serialize
from grappler.schema.ops import registered_ops

__all__ = ["OptimizeGraph"]


def OptimizeGraph(
    config_proto: Any,
    metagraph: Any,
    verbose: bool = True,
    graph_id: bytes | str = b"graph_to_optimize",
    cluster: Any = None,
    strip_default_attributes: bool = False,
) -> Any:
    """The optimized GraphDef, in the class of `metagraph.graph_def`.

    The fetches are the collection `train_op` and the signatures' outputs. A MetaGraph that cannot be
    optimized raises ValueError. `verbose` and `cluster` are accepted, and change nothing.
    """
    if getattr(getattr(config_proto, "DESCRIPTOR", None), "name", None) != "ConfigProto":
        raise TypeError(f"config_proto must be a ConfigProto, not {type(config_proto).__name__}")
    item_id = graph_id.decode(errors="replace") if isinstance(graph_id, bytes) else graph_id
    item = item_from_meta_graph(item_id, metagraph, ItemConfig(ignore_user_placement=False))
    graph_def = optimize(item, config=config_proto).to_graph_def(type(item.graph))
    if strip_default_attributes:
        _strip_defaults(graph_def)
    return graph_def


def _strip_defaults(graph_def: Any) -> None:
    ops = registered_ops()
    for nodes in (graph_def.node, *(function.node_def for function in graph_def.library.function)):
        for node in nodes:
            for attr in ops[node.op].attr if node.op in ops else ():
                is_there = attr.HasField("default_value") and attr.name in node.attr
                if is_there and serialize(node.attr[attr.name]) == serialize(attr.default_value):
                    del node.attr[attr.name]
