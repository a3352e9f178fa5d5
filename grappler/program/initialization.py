"""Sees to it that what is written can initialize the tables, iterators and local variables of its outputs."""

from grappler import protos
from grappler.errors import InputError, PassError
from grappler.formats.model import Container
from grappler.graph.core import Graph
from grappler.program import collections, signatures
from grappler.program.program import Program
from grappler.program.resources import (
    ANONYMOUS_TABLES,
    ITERATOR,
    TABLE,
    VARIABLE,
    Resource,
    Resources,
    declared_variables,
    find_nodes,
    has_resources,
    resource_name,
)
from grappler.program.side_files import has_variables
from grappler.schema.messages import Message
from grappler_core.prune import close_fanin

_INIT_OP = "init_op"
_LEGACY_KEY = "legacy_init_op"


def init_op_of(meta_graph: Message) -> list[str]:
    """The one that a SavedModel's loaders run, if any."""
    if signatures.INIT_KEY in meta_graph.signature_def:
        return list(signatures.tensors_of(meta_graph.signature_def[signatures.INIT_KEY].outputs).values())
    return collections.node_list(meta_graph, collections.MAIN_OP_KEY) or collections.node_list(meta_graph, _LEGACY_KEY)


def ends_of(program: Program, graph: Graph) -> tuple[list[int], list[int]]:
    """The nodes that users fetch, and those that they feed."""
    outputs, inputs = (signatures.tensors_by_key(program.meta_graph, side).values() for side in ("outputs", "inputs"))
    return find_nodes(graph, [*program.roles.fetch, *outputs]), find_nodes(graph, [*program.roles.feed, *inputs])


def _run_on_loading(meta_graph: Message, graph: Graph) -> list[int]:
    restoring = [saver.restore_op_name for saver in collections.savers(meta_graph)[:1]]
    return find_nodes(graph, restoring + init_op_of(meta_graph))


def keep_initializers(program: Program, notes: list[str]) -> None:
    """Before pruning: those of the outputs' tables that neither an init op nor a collection keeps."""
    module, graph, meta_graph = program.module, program.module.top.graph, program.meta_graph
    if not has_resources(module, graph, variables=False):
        return
    resources, (outputs, fed) = Resources(module, graph, meta_graph), ends_of(program, graph)
    kept = [*_run_on_loading(meta_graph, graph), *resources.listed, *find_nodes(graph, program.roles.keep), *outputs]
    done = resources.initialized_by(kept)
    while tables := [each for each in resources.needed_by(outputs, fed) if each.sort == TABLE and each not in done]:
        done.update(tables)
        found = {table: resources.for_a_loader(table) for table in tables}
        outputs = [node for nodes in found.values() for node in nodes]  # these have needs too
        program.roles.keep += map(graph.name, outputs)
        notes += [
            f"kept {graph.name(nodes[0])!r}, which initializes {table}" for table, nodes in found.items() if nodes
        ]


def ensure_initialization(program: Program, meta_graph: Message, container: Container, notes: list[str]) -> Message:
    """Returns a GraphDef of the nodes to add: the init op that a SavedModel lacks, which `meta_graph` then names.

    Raises InputError or PassError if an output could never be computed.
    """
    added = protos.GraphDef()
    if container is not Container.SAVED_MODEL:
        _refuse_anonymous_tables(program)
    elif not program.file.is_saved_model:
        _refuse_unrestored_variables(program)
        notes += [
            f"the file that the node {name!r} names is not copied, so it must stay where it is"
            for name in collections.node_list(meta_graph, "asset_filepaths")
        ]
    if to_run := _left_to_run(program, container, notes):
        if program.file.is_saved_model and not program.is_frozen:
            # Such a module is made to be imported into another graph, which takes over its collections.
            notes.append("as in the input, no init op runs its initializers; --freeze writes one for serving")
        else:
            _add_init_op(added, meta_graph, program.module.top.graph, to_run)
    return added


def _left_to_run(program: Program, container: Container, notes: list[str]) -> list[int]:
    """The initializers that a SavedModel's loader should run, and would not."""
    module, graph, meta_graph = program.module, program.module.top.graph, program.meta_graph
    has_locals = program.is_frozen or "local_variables" in program.source.header.collection_def
    if not has_resources(module, graph, has_locals) and "table_initializer" not in meta_graph.collection_def:
        return []
    resources = Resources(module, graph, meta_graph)
    outputs, fed = ends_of(program, graph)
    at_loading = resources.initialized_by(_run_on_loading(meta_graph, graph))
    done = at_loading | {resource for resource in resources.initialized_by(outputs) if resource.sort != VARIABLE}
    local_names, to_run = _local_variables(program), []
    for resource in resources.needed_by(outputs, fed) if outputs else sorted(resources.initializers):
        if resource in done or (resource.sort == VARIABLE and not (program.is_frozen or resource.name in local_names)):
            continue
        if not (present := resources.initializers.get(resource)):
            _report_absence(program, resource, container, notes)
        elif container is not Container.SAVED_MODEL:
            continue  # its users run what they need by name
        elif nodes := resources.for_a_loader(resource):
            to_run += nodes
        elif resource.sort == VARIABLE and resource.name not in local_names:
            raise InputError(f"{resource} has no value: the saver does not restore it, and it is no local variable")
        else:
            notes.append(f"no loader initializes {resource}: run {graph.name(present[0])!r} or the like after loading")
    if container is not Container.SAVED_MODEL or init_op_of(meta_graph):
        return to_run
    # tf.saved_model.load runs all that is listed, but only for want of an init op. Some may fill a mutable table.
    if to_run or collections.node_list(meta_graph, "table_initializer"):
        restored = {node for resource in at_loading for node in resources.initializers[resource]}
        to_run += [node for node in resources.listed if node not in restored]
    return to_run


def _local_variables(program: Program) -> set[str]:
    graph = program.module.graph_read
    declared = declared_variables(program.source.header, "local_variables")
    return {resource_name(graph, node) for node in find_nodes(graph, [entry.variable_name for entry in declared])}


def _add_init_op(added: Message, meta_graph: Message, graph: Graph, initializers: list[int]) -> None:
    name = _INIT_OP
    while graph.find(name) is not None:
        name += "_1"
    nodes = dict.fromkeys(find_nodes(graph, init_op_of(meta_graph)) + initializers)
    added.node.add(name=name, op="NoOp", input=[f"^{graph.name(node)}" for node in nodes])
    if signatures.INIT_KEY in meta_graph.signature_def:
        meta_graph.signature_def[signatures.INIT_KEY].outputs[signatures.INIT_KEY].name = name
    else:
        meta_graph.collection_def.pop(_LEGACY_KEY, None)
        meta_graph.collection_def[collections.MAIN_OP_KEY].node_list.value[:] = [name]


def _report_absence(program: Program, resource: Resource, container: Container, notes: list[str]) -> None:
    """Raises, unless the graph is still of use to those who feed an iterator's tensors or assign a variable."""
    graph, header = program.module.graph_read, program.source.header
    before = Resources(program.module, graph, header)
    if resource in before.initialized_by(find_nodes(graph, init_op_of(header))):
        raise PassError(f"the initializer of {resource} was lost")
    remedies = ["make its tensors inputs with --cut-at"] if resource.sort == ITERATOR else []
    if resource.sort == VARIABLE and program.is_frozen:
        problem = f"{resource} has no value: the saver does not restore it, and no initializer of a local one sets it"
    elif nodes := before.initializers.get(resource):
        problem = f"{resource} would stay empty, since no output needs the node that initializes it"
        remedies.insert(0, f"keep {graph.name(nodes[0])!r} with --keep")
    else:
        problem = f"nothing in the model initializes {resource}, which an output needs"
        remedies = remedies or ["export the model again with its initializer"]
    text = "; ".join([problem, ", or ".join(remedies)]) if remedies else problem
    trains = any(key in header.collection_def for key in (*collections.TRAIN_KEYS, "trainable_variables"))
    if resource.sort == TABLE or program.is_frozen or (container is Container.SAVED_MODEL and not trains):
        raise InputError(text)
    notes.append(text)


def _refuse_anonymous_tables(program: Program) -> None:
    """Only the object graph makes them last from one run to the next."""
    graph = program.module.top.graph
    if program.source.header.HasField("object_graph_def") and (tables := graph.with_ops(ANONYMOUS_TABLES)):
        needed = close_fanin(graph, roots=ends_of(program, graph)[0])
        for node in tables:
            if needed[node] and program.module.graph_read.find(graph.name(node)) is not None:
                raise InputError(
                    f"one file cannot hold the anonymous table {graph.name(node)!r}. Write a SavedModel folder instead"
                )


def _refuse_unrestored_variables(program: Program) -> None:
    """Loaders learn from the saver or the collections what to restore, and a GraphDef has neither."""
    is_bare = program.file.format.container is Container.GRAPH_DEF
    if is_bare and program.checkpoint and not program.is_frozen and has_variables(program):
        raise InputError(
            "a GraphDef names no saver, so no loader would restore its variables; add --freeze, or give the .meta file"
        )
