"""Which of a model's init ops and assets its outputs need."""

from collections.abc import Callable, Container

from grappler.functions.calls import USES_FUNCTION
from grappler.functions.module import Module
from grappler.functions.traversal import post_order
from grappler.graph.core import Edit, Graph
from grappler.graph.names import node_name
from grappler.ops.traits import INPUTS
from grappler.program import collections, signatures
from grappler.program.initialization import ends_of
from grappler.program.program import Program
from grappler.program.resources import VARIABLE, Resource, Resources, find_nodes, has_resources, resource_name
from grappler.protos import AssetFileDef
from grappler.schema import dtypes
from grappler.schema.messages import Message
from grappler_core.flags import ARGUMENT, EFFECT, FETCHABLE, NO_OP, PURE
from grappler_core.prune import close_fanin


def init_op_names(meta_graph: Message) -> list[str]:
    return [name for key in collections.INIT_KEYS for name in collections.node_list(meta_graph, key)]


def move_init_op_to_collection(meta_graph: Message) -> None:
    """Without an object graph, tf.saved_model.load takes the init op's signature for one to call, and fails."""
    if signatures.INIT_KEY in meta_graph.signature_def:
        names = signatures.tensors_of(meta_graph.signature_def[signatures.INIT_KEY].outputs).values()
        meta_graph.collection_def[collections.MAIN_OP_KEY].node_list.value[:] = names
        del meta_graph.signature_def[signatures.INIT_KEY]


def adopt_initializers(program: Program, restored: Container[str]) -> None:
    """List, with the init ops, what initializes each resource of the outputs that nothing else would."""
    meta_graph, graph = program.meta_graph, program.module.top.graph
    if not has_resources(program.module, graph, variables=True):
        return
    resources, (outputs, fed) = Resources(program.module, graph, meta_graph), ends_of(program, graph)
    done = resources.initialized_by(find_nodes(graph, init_op_names(meta_graph) + program.roles.keep))
    done |= {resource for resource in resources.initialized_by(outputs) if resource.sort != VARIABLE}
    adopted: dict[Resource, list[int]] = {}
    while missing := [r for r in resources.needed_by(outputs, fed) if r not in done and r.name not in restored]:
        done.update(missing)
        adopted |= {resource: nodes for resource in missing if (nodes := resources.for_a_loader(resource))}
        outputs = [node for resource in missing for node in adopted.get(resource, ())]  # these have needs too
    for nodes in adopted.values():
        meta_graph.collection_def["table_initializer"].node_list.value.extend(map(graph.name, nodes))


def resource_nodes(graph: Graph) -> list[int]:
    """The nodes that make a variable, a table or the like."""
    kinds = {
        kind
        for kind in graph.kinds_lacking(PURE | ARGUMENT)
        if "shared_name" in kind.attrs
        or (dtypes.RESOURCE in kind.output_types and dtypes.RESOURCE not in kind.input_types)
    }
    return [node for node in graph.with_ops({kind.op for kind in kinds} - INPUTS) if graph.kind(node) in kinds]


def _resources_behind(module: Module, resources: list[int], roots: list[int]) -> tuple[set[str], bool]:
    """The names of the resources that running `roots` touches, and whether that has any side effect."""
    graph, library = module.top.graph, module.library
    needed = close_fanin(graph, roots=roots)
    names = {resource_name(graph, node) for node in resources if needed[node]}
    callees = (
        f for node in graph.having(USES_FUNCTION) if needed[node] for f in library.named_by_kind(graph.kind(node))
    )
    for function in post_order(callees, library.named_by_function):
        if function.body is not None:
            names.update(resource_name(function.body.graph, node) for node in resource_nodes(function.body.graph))
    return names, bool(needed[graph.having(EFFECT)].any())


def trim_init_ops(meta_graph: Message, module: Module, outputs: list[int]) -> bool:
    """Drop the initializers of resources that the outputs never touch. Returns whether any is left."""
    graph = module.top.graph
    roots, resources = find_nodes(graph, init_op_names(meta_graph)), resource_nodes(graph)
    members = list(post_order(roots, lambda node: graph.controls(node) if graph.has(node, NO_OP) else ()))
    touched = {node: _resources_behind(module, resources, [node]) for node in members if not graph.has(node, NO_OP)}
    # One that touches no resource that we know of may do anything.
    kept = {node for node, (names, has_effect) in touched.items() if has_effect and not names}
    needed = _resources_behind(module, resources, outputs)[0]
    while more := {node for node, (names, _) in touched.items() if names & needed} - kept:
        kept |= more
        needed = needed.union(*(touched[node][0] for node in more))

    edit, dropped = Edit(graph.marked(everywhere=FETCHABLE)), touched.keys() - kept
    for node in members:
        if graph.has(node, NO_OP):
            edit.remove_controls(node, dropped)
    module.top.graph = edit.commit()
    for key in meta_graph.collection_def.keys() & collections.INIT_KEYS:
        names = [name for name in collections.node_list(meta_graph, key) if graph.find(node_name(name)) not in dropped]
        meta_graph.collection_def[key].node_list.value[:] = names
        if not (kept and names):
            del meta_graph.collection_def[key]
    return bool(kept)


def trim_assets(meta_graph: Message, graph: Graph, roots: list[int]) -> None:
    needed = close_fanin(graph, roots=roots)

    def is_needed(name: str) -> bool:
        return any(needed[node] for node in find_nodes(graph, [name]))

    lists: list[tuple[Message, Callable[[Message], str]]] = [
        (meta_graph.asset_file_def, lambda asset: asset.tensor_info.name)
    ]
    if "saved_model_assets" in meta_graph.collection_def:
        packed = meta_graph.collection_def["saved_model_assets"].any_list.value
        lists.append((packed, lambda entry: AssetFileDef.FromString(entry.value).tensor_info.name))
    if "asset_filepaths" in meta_graph.collection_def:
        lists.append((meta_graph.collection_def["asset_filepaths"].node_list.value, lambda name: name))
    for entries, name_of in lists:
        for index in reversed(range(len(entries))):
            if not is_needed(name_of(entries[index])):
                del entries[index]
    for key in meta_graph.collection_def.keys() & collections.ASSET_KEYS:
        if not collections.node_list(meta_graph, key) and not collections.serialized_entries(meta_graph, key):
            del meta_graph.collection_def[key]
