"""What only a TF2 SavedModel's object graph knows, and freezing must learn before it drops that."""

from collections.abc import Iterator

from google.protobuf.message import DecodeError

from grappler.deploy.restoring import Restoration, Saved
from grappler.errors import InputError
from grappler.formats.checkpoint import Checkpoint
from grappler.functions.calls import USES_FUNCTION, functions_run, is_call
from grappler.functions.module import Module
from grappler.functions.traversal import post_order
from grappler.graph.core import Edit, Graph
from grappler.ops.traits import VARIABLES
from grappler.program.object_graph import CHECKPOINT_KEY
from grappler.program.resources import ANONYMOUS_TABLES, origin, resource_name
from grappler.schema import dtypes
from grappler.schema.messages import Message, message_class
from grappler_core.flags import FETCHABLE
from grappler_core.prune import close_fanin

_TABLE_PARTS = ("-keys", "-values")


def name_anonymous_tables(module: Module, outputs: list[int]) -> None:
    """tf.saved_model.load makes each object's table once. Without objects, only a table with a name lasts."""
    graph, library = module.top.graph, module.library
    needed = close_fanin(graph, roots=outputs)
    for node in _calls(graph):
        if needed[node] and dtypes.RESOURCE in graph.kind(node).output_types:
            functions = post_order(library.named_by_kind(graph.kind(node)), library.named_by_function)
            if any(f.body is not None and f.body.graph.with_ops(ANONYMOUS_TABLES) for f in functions):
                raise InputError(
                    f"cannot freeze the anonymous table that the call {graph.name(node)!r} makes; "
                    "leave out --freeze, or create the table without experimental_is_anonymous"
                )
    if tables := graph.with_ops(ANONYMOUS_TABLES):
        edit = Edit(graph.marked(everywhere=FETCHABLE))
        for node in tables:
            op, name = ANONYMOUS_TABLES[graph.op(node)], graph.name(node).encode()
            edit.rewrite(node, module.catalog.modified(graph.kind(node), op, shared_name=name))
        module.top.graph = edit.commit()


def restorations_of_objects(meta_graph: Message, graph: Graph, checkpoint: Checkpoint) -> dict[str, Restoration]:
    """For a model without a saver: by resource name, where tf.saved_model.load would find its value."""
    keys, restorations = _keys_by_object(meta_graph.object_graph_def, checkpoint), {}
    for object_id, node in _captured_resources(meta_graph.object_graph_def, graph):
        if not (saved := keys.get(object_id)):
            continue
        name, attrs = resource_name(graph, node), graph.kind(node).attrs
        if graph.op(node) in VARIABLES:
            restorations[name] = Restoration(None, [Saved(saved[0], "")])
        elif "key_dtype" in attrs and "value_dtype" in attrs:
            importer = graph.catalog.kind("LookupTableImportV2", Tin=attrs["key_dtype"], Tout=attrs["value_dtype"])
            stem = saved[0].removesuffix(_TABLE_PARTS[0]).removesuffix(_TABLE_PARTS[1])
            restorations[name] = Restoration(importer, [Saved(stem + part, "") for part in _TABLE_PARTS])
        else:
            restorations[name] = Restoration(None, [None])
    return restorations


def _calls(graph: Graph) -> list[int]:
    return [node for node in graph.having(USES_FUNCTION) if is_call(graph.kind(node))]


def _captured_resources(objects: Message, graph: Graph) -> Iterator[tuple[int, int]]:
    """(object, the node that makes it). What a function captured comes last among a call's inputs."""
    for call in _calls(graph):
        for function in functions_run(graph.kind(call), graph.catalog):
            if function.name in objects.concrete_functions:
                captured = objects.concrete_functions[function.name].bound_inputs
                for object_id, tensor in zip(reversed(captured), reversed(graph.inputs(call)), strict=False):
                    yield object_id, origin(graph, tensor)[0]


def _keys_by_object(objects: Message, checkpoint: Checkpoint) -> dict[int, list[str]]:
    """The checkpoint has an object graph of its own. The two are matched by the names of their edges."""
    data = checkpoint.read(CHECKPOINT_KEY).data
    try:
        saved = message_class("TrackableObjectGraph").FromString(data[0] if isinstance(data, list) and data else b"")
    except DecodeError as error:
        raise InputError("the checkpoint's object graph is damaged") from error
    keys: dict[int, list[str]] = {}
    pairs = [(0, 0)]
    for ours, theirs in pairs:
        if ours not in keys and 0 <= ours < len(objects.nodes) and 0 <= theirs < len(saved.nodes):
            keys[ours] = [attribute.checkpoint_key for attribute in saved.nodes[theirs].attributes]
            children = {child.local_name: child.node_id for child in saved.nodes[theirs].children}
            pairs += [(child.node_id, children.get(child.local_name, -1)) for child in objects.nodes[ours].children]
    return keys
