"""The object graph of a TF2 SavedModel, from which `tf.saved_model.load` rebuilds Python objects."""

from collections.abc import Iterable

from grappler.schema.messages import Message

CHECKPOINT_KEY = "_CHECKPOINTABLE_OBJECT_GRAPH"  # under which a checkpoint holds its own graph of objects

RESOURCE_FUNCTIONS = ("_create_resource", "_initialize", "_destroy_resource")


def _functions_of(node: Message) -> list[str]:
    bare = [node.bare_concrete_function.concrete_function_name] if node.HasField("bare_concrete_function") else []
    captured = [node.captured_tensor.concrete_function] if node.HasField("captured_tensor") else []
    return [*node.function.concrete_functions, *bare, *captured]


def _children(objects: Message, node: Message) -> dict[str, int]:
    return {child.local_name: child.node_id for child in node.children if 0 <= child.node_id < len(objects.nodes)}


def _signature_nodes(objects: Message) -> dict[str, int]:
    holder = _children(objects, objects.nodes[0]).get("signatures") if objects.nodes else None
    return {} if holder is None else _children(objects, objects.nodes[holder])


def signature_function_names(meta_graph: Message) -> list[str]:
    objects = meta_graph.object_graph_def
    return [name for node_id in _signature_nodes(objects).values() for name in _functions_of(objects.nodes[node_id])]


def keep_serving_functions(meta_graph: Message, signatures: Iterable[str]) -> None:
    """Drop every function but these signatures and those that set up resources.

    The other objects stay, under their ids, so that the checkpoint still matches.
    """
    objects = meta_graph.object_graph_def
    if not objects.nodes:
        return
    kept = {node_id for key, node_id in _signature_nodes(objects).items() if key in signatures}
    for node in objects.nodes:
        kept |= {node_id for name, node_id in _children(objects, node).items() if name in RESOURCE_FUNCTIONS}
        for saveable in node.saveable_objects.values():
            kept |= {saveable.save_function, saveable.restore_function}
    dropped = {node_id for node_id, node in enumerate(objects.nodes) if _functions_of(node)} - kept
    for node_id, node in enumerate(objects.nodes):
        if node_id in dropped:
            node.Clear()
            node.user_object.identifier = "_generic_user_object"
        for references in (node.children, node.dependencies):
            for index in reversed(range(len(references))):
                if references[index].node_id in dropped:
                    del references[index]
    for name in set(objects.concrete_functions) - {name for node in objects.nodes for name in _functions_of(node)}:
        del objects.concrete_functions[name]
