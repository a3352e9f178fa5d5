"""Tables, iterators and variables: which ones a run needs, and which nodes give them their first value."""

from collections.abc import Iterable
from functools import cached_property
from typing import NamedTuple

import numpy as np

from grappler import protos
from grappler.functions.calls import USES_FUNCTION
from grappler.functions.module import Module
from grappler.functions.traversal import post_order
from grappler.graph.core import Graph
from grappler.graph.kinds import Kind
from grappler.graph.names import node_name
from grappler.ops.groups import ASSIGNS
from grappler.ops.traits import PLACEHOLDERS, VARIABLES, op_set
from grappler.program import collections
from grappler.schema.messages import Message
from grappler_core import queries
from grappler_core.flags import EFFECT, IDENTITY, IDENTITY_N
from grappler_core.prune import close_fanin

TABLE, ITERATOR, VARIABLE = "table", "iterator", "variable"

# What cannot be read before it is initialized. A mutable table can: it starts empty.
_SORTS = {
    **dict.fromkeys(op_set("HashTable HashTableV2"), TABLE),
    **dict.fromkeys(op_set("Iterator IteratorV2"), ITERATOR),
    **dict.fromkeys(VARIABLES, VARIABLE),
}
_INITIALIZERS = ASSIGNS | op_set("""InitializeTable InitializeTableV2 InitializeTableFromDataset
    InitializeTableFromTextFile InitializeTableFromTextFileV2 LookupTableImport LookupTableImportV2
    DeserializeIterator""")
_MAKE_ITERATOR = "MakeIterator"  # the only one whose handle comes second

# Each run of these makes a new table. The values are the ops that make one table once.
ANONYMOUS_TABLES = {
    f"Anonymous{name}": f"{name}V2"
    for name in ("HashTable", "MutableHashTable", "MutableHashTableOfTensors", "MutableDenseHashTable")
}

_NAMING_ATTRS = ("shared_name", "container")
_UNSHARED = b"cd2c89b7-88b7-44c8-ad83-06c2a9158347"  # the shared name of a resource that shares nothing


def sort_of(op: str) -> str | None:
    return _SORTS.get(op)


def resource_name(graph: Graph, node: int) -> str:
    """Nodes with the same one share their state."""
    attrs = graph.kind(node).attrs
    shared, container = (value if isinstance(value := attrs.get(name), bytes) else b"" for name in _NAMING_ATTRS)
    name = shared.decode(errors="replace") if shared and shared != _UNSHARED else graph.name(node)
    return f"{container.decode(errors='replace')}/{name}" if container else name


def origin(graph: Graph, tensor: tuple[int, int]) -> tuple[int, int]:
    """What a chain of Identities hands on."""
    while graph.has(tensor[0], IDENTITY | IDENTITY_N) and tensor[1] < len(graph.inputs(tensor[0])):
        tensor = graph.inputs(tensor[0])[tensor[1]]
    return tensor


def find_nodes(graph: Graph, names: Iterable[str]) -> list[int]:
    return [node for name in names if (node := graph.find(node_name(name))) is not None]


def declared_variables(meta_graph: Message, key: str) -> list[Message]:
    return collections.parsed_entries(meta_graph, key, protos.VariableDef, lenient=True)


def listed_initializers(meta_graph: Message) -> list[str]:
    """Those that the model's author meant to run after each restore."""
    of_locals = [variable.initializer_name for variable in declared_variables(meta_graph, "local_variables")]
    return [*collections.node_list(meta_graph, "table_initializer"), *filter(None, of_locals)]


def has_resources(module: Module, graph: Graph, variables: bool) -> bool:
    """A quick test, to spare most models the rest."""
    ops = _SORTS.keys() if variables else _SORTS.keys() - VARIABLES
    return any(body.kinds_with_ops(ops) for body in (graph, *(scope.graph for scope in module.scopes() if scope.name)))


class Resource(NamedTuple):
    sort: str
    name: str

    def __str__(self) -> str:
        return f"the {self.sort} {self.name!r}"


class Resources:
    """Those of one top graph, with what its functions reach by a shared name. Nodes are the top graph's."""

    def __init__(self, module: Module, graph: Graph, meta_graph: Message) -> None:
        self._library, self._graph, self._meta_graph = module.library, graph, meta_graph
        self._own = _made_by(graph)
        self._bodies: dict[Kind, list[Graph]] = {}

    def _bodies_run_by(self, node: int) -> list[Graph]:
        if (kind := self._graph.kind(node)) not in self._bodies:
            functions = post_order(self._library.named_by_kind(kind), self._library.named_by_function)
            self._bodies[kind] = [function.body.graph for function in functions if function.body is not None]
        return self._bodies[kind]

    def _shared_with_functions(self, node: int) -> set[Resource]:
        """But for iterators: a function that makes one also starts it."""
        return {
            resource
            for body in self._bodies_run_by(node)
            for maker, resource in _made_by(body).items()
            if resource.sort != ITERATOR and body.kind(maker).attrs.get("shared_name") not in (None, b"", _UNSHARED)
        }

    def _run_for(self, roots: list[int], fed: Iterable[int] = ()) -> np.ndarray:
        graph = self._graph
        reached = close_fanin(graph, roots=roots)
        if cuts := {node for node in fed if reached[node] and graph.inputs(node)}:

            def producers(node: int) -> list[int]:
                return [] if node in cuts else [*(tensor[0] for tensor in graph.inputs(node)), *graph.controls(node)]

            reached[:] = 0
            reached[list(post_order(roots, producers))] = 1
        return reached

    def needed_by(self, outputs: list[int], fed: Iterable[int]) -> list[Resource]:
        reached = self._run_for(outputs, fed)
        needed = {resource for node, resource in self._own.items() if reached[node]}
        calls = (node for node in self._graph.having(USES_FUNCTION) if reached[node])
        return sorted(needed.union(*map(self._shared_with_functions, calls)))

    @cached_property
    def initializers(self) -> dict[Resource, list[int]]:
        """The nodes that may initialize each. A call or an unknown op is given the benefit of the doubt."""
        graph, found = self._graph, dict[Resource, list[int]]()
        ops = {*_INITIALIZERS, _MAKE_ITERATOR}
        unknown = {op for op in graph.count_ops() if graph.catalog.signature(op) is None}
        for node in sorted({*graph.with_ops(ops | unknown), *graph.having(USES_FUNCTION)}):
            inputs, resources = graph.inputs(node), set[Resource]()
            if graph.op(node) in ops:
                inputs = inputs[int(graph.op(node) == _MAKE_ITERATOR) :][:1]
            elif graph.has(node, USES_FUNCTION):
                if not any(body.kinds_with_ops(ops) for body in self._bodies_run_by(node)):
                    continue
                resources = self._shared_with_functions(node)
            for maker, _ in (origin(graph, tensor) for tensor in inputs):
                if maker in self._own:
                    resources.add(self._own[maker])
                elif graph.has(maker, USES_FUNCTION):  # in a model that was loaded and saved again, a call makes it
                    resources |= self._shared_with_functions(maker)
            for resource in resources:
                found.setdefault(resource, []).append(node)
        return found

    def initialized_by(self, roots: list[int]) -> set[Resource]:
        reached = self._run_for(roots)
        return {resource for resource, nodes in self.initializers.items() if reached[nodes].any()}

    @cached_property
    def _after_an_input(self) -> bytearray:
        graph = self._graph
        assets = find_nodes(graph, collections.asset_tensors(self._meta_graph))
        inputs = graph.with_ops(PLACEHOLDERS | {"RestoreV2", "Restore", "RestoreSlice"})
        return queries.downstream_of(graph, [node for node in inputs if node not in assets])

    @cached_property
    def listed(self) -> list[int]:
        """The initializers in the collections that a loader could run: it feeds nothing but assets."""
        nodes = find_nodes(self._graph, listed_initializers(self._meta_graph))
        return [node for node in nodes if not self._after_an_input[node]]

    @cached_property
    def _run_by_listed(self) -> np.ndarray:
        return self._run_for(self.listed)

    def for_a_loader(self, resource: Resource) -> list[int]:
        """The initializers that a loader should run. None if they need a feed, or if the choice is the user's."""
        nodes = self.initializers.get(resource, [])
        if listed := [node for node in nodes if self._run_by_listed[node]]:
            return listed
        if resource.sort == VARIABLE:
            nodes = [node for node in nodes if self._assigns_a_constant(node)]
            if declared_variables(self._meta_graph, "variables"):  # then a local one would be declared too
                return []
        return nodes if len(nodes) == 1 and not self._after_an_input[nodes[0]] else []

    def _assigns_a_constant(self, node: int) -> bool:
        """Random numbers would stand in for weights that are missing, and a read would make it an update."""
        graph = self._graph
        if graph.op(node) not in ASSIGNS or len(inputs := graph.inputs(node)) != 2:
            return False
        reached = self._run_for([inputs[1][0]]) > 0
        return not reached[[*graph.having(EFFECT), *self._own]].any()


def _made_by(graph: Graph) -> dict[int, Resource]:
    return {node: Resource(_SORTS[graph.op(node)], resource_name(graph, node)) for node in graph.with_ops(_SORTS)}
