"""What `tf.saved_model.load` gives of a model and what it runs meanwhile, read from the object graph."""

import re
from collections.abc import Iterator, Mapping
from dataclasses import dataclass, field
from typing import TypeAlias

from grappler.program.object_graph import RESOURCE_FUNCTIONS
from grappler.schema.messages import Message
from grappler.verification.calls import GraphCall
from grappler.verification.comparison import Kind
from grappler.verification.loaders.base import Call, Values
from grappler.verification.subject import Subject
from grappler.verification.tables import TableTypes, types_of_table

ObjectPath: TypeAlias = tuple[str, ...]  # the attributes, keys and indices that lead from the root to an object


@dataclass(kw_only=True, eq=False)
class FunctionCall(Call):
    path: ObjectPath
    trace: int = 0  # a tf.function is saved once for each kind of arguments that it was called with
    prefix: str  # of its outputs' labels
    functions: list[str]  # those of the original's library that it may run
    feeds: list[Values] = field(default_factory=list)  # by argument; those that served in a session
    new_inputs: dict[str, str] = field(default_factory=dict)  # the optimized model's key for each that it renames
    new_outputs: dict[str, str] = field(default_factory=dict)
    racing: list[str] = field(default_factory=list)  # outputs that have no fixed value within one call

    @property
    def is_signature(self) -> bool:
        return self.path[0] == "signatures"


def _objects(subject: Subject) -> Iterator[tuple[ObjectPath, int, Message]]:
    """Each object that can be reached from the root, by its shortest path, with its id."""
    nodes = subject.meta_graph.object_graph_def.nodes
    queue: list[tuple[ObjectPath, int]] = [((), 0)] if nodes else []
    seen = {0}
    for path, node_id in queue:
        yield path, node_id, nodes[node_id]
        for child in nodes[node_id].children:
            if child.node_id not in seen and 0 <= child.node_id < len(nodes):
                seen.add(child.node_id)
                queue.append(((*path, child.local_name), child.node_id))


def _traces(node: Message) -> list[str]:
    bare = node.bare_concrete_function.concrete_function_name
    return [bare] if bare else list(node.function.concrete_functions)


def variable_paths(subject: Subject) -> list[ObjectPath]:
    return [path for path, _, node in _objects(subject) if node.HasField("variable")]


def table_paths(subject: Subject) -> dict[ObjectPath, TableTypes]:
    resources = (path for path, _, node in _objects(subject) if node.HasField("resource"))
    makers = {path: subject.function_nodes(functions_at(subject, (*path, "_create_resource"))) for path in resources}
    return {path: types for path, nodes in makers.items() if (types := types_of_table(nodes))}


def _loading_ids(subject: Subject) -> set[int]:
    nodes = subject.meta_graph.object_graph_def.nodes
    references = (reference for node in nodes for reference in (*node.children, *node.dependencies))
    ids = {reference.node_id for reference in references if reference.local_name in RESOURCE_FUNCTIONS}
    return ids | {saveable.restore_function for node in nodes for saveable in node.saveable_objects.values()}


def loading_functions(subject: Subject) -> list[str]:
    """Those that create, fill, restore and destroy resources."""
    nodes, ids = subject.meta_graph.object_graph_def.nodes, _loading_ids(subject)
    return [name for node_id, node in enumerate(nodes) if node_id in ids for name in _traces(node)]


def functions_at(subject: Subject, path: ObjectPath) -> list[str]:
    """The traces of the object there. If a name is used twice, of every object that it may mean."""
    nodes = dict(enumerate(subject.meta_graph.object_graph_def.nodes))
    found = [nodes[0]] if nodes else []
    for name in path:
        ids = {child.node_id for node in found for child in node.children if child.local_name == name}
        found = [nodes[node_id] for node_id in ids & nodes.keys()]
    return [name for node in found for name in _traces(node)]


def function_calls(subject: Subject) -> list[FunctionCall]:
    """One for each trace of each function that a user may call, signatures aside."""
    nodes = subject.meta_graph.object_graph_def.nodes
    saving = {saveable.save_function for node in nodes for saveable in node.saveable_objects.values()}
    internal = _loading_ids(subject) | saving
    keras = {path for path, _, node in _objects(subject) if node.user_object.identifier.startswith("_tf_keras")}
    calls = []
    for path, node_id, node in _objects(subject):
        traces = _traces(node) if path and path[0] != "signatures" and node_id not in internal else []
        # Gradients are slow to build, and Keras saves many functions that repeat a part of its model's `__call__`.
        owners = [path[:length] for length in range(len(path)) if path[:length] in keras]
        is_part = bool(owners) and (path[-1] == "call_and_return_all_conditional_losses" or owners[0] != path[:-1])
        is_part |= path[-1:] == ("_default_save_signature",)
        for index in range(len(traces)):
            name = ".".join(path) + (f"#{index + 1}" if len(traces) > 1 else "")
            calls.append(
                FunctionCall(
                    name=name,
                    labels=[name],
                    kind=Kind.FUNCTION,
                    is_optional=True,
                    has_gradient=not is_part,
                    path=path,
                    trace=index,
                    prefix=f"{name}/",
                    functions=traces,
                )
            )
    return calls


def content_call() -> FunctionCall:
    """Calls nothing, and reads the variables and tables."""
    return FunctionCall(
        name="contents", labels=["contents"], kind=Kind.CONTENT, has_gradient=False, path=(), prefix="", functions=[]
    )


def signature_call(subject: Subject, call: GraphCall, feeds: list[Values]) -> FunctionCall:
    """The same call, on the same inputs. `feeds` are by tensor."""
    path, keys = ("signatures", call.signature), subject.meta_graph.signature_def[call.signature].inputs
    names = {_argument_name(label, keys): tensor for label, tensor in call.inputs.items()}
    return FunctionCall(
        name=call.name,
        labels=call.labels,
        racing=call.racing,
        is_optional=True,
        may_be_random=call.may_be_random,
        path=path,
        prefix=call.prefix,
        functions=functions_at(subject, path),
        feeds=[{name: feed[tensor] for name, tensor in names.items() if tensor in feed} for feed in feeds],
    )


def _argument_name(label: str, keys: Mapping[str, Message]) -> str:
    """The loader spells the parts of a sparse or ragged input `KEY_values` and `KEY_component_0`."""
    if label in keys:
        return label
    return "_".join(re.sub(r"/(\d+)$", r"/component_\1", label).rsplit("/", 1))
