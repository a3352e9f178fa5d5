"""The function library: what each call runs, what that does to state, and which functions are needed."""

from collections.abc import Iterable, Iterator

from grappler import protos
from grappler.functions.body import Chunk
from grappler.functions.calls import (
    USES_FUNCTION,
    fits,
    functions_in_attrs,
    functions_named,
    functions_run,
    is_direct_call,
)
from grappler.functions.function import Function
from grappler.functions.instantiation import NotInstantiable, instantiate
from grappler.functions.traversal import post_order
from grappler.graph.catalog import Catalog
from grappler.graph.core import Graph
from grappler.graph.declared_shapes import nodes_declaring_more
from grappler.graph.kinds import Kind
from grappler.graph.roles import inherent_roles, state_of
from grappler.graph.validation import graph_schema
from grappler.ops.traits import FUNCTIONAL_OPS
from grappler.schema import dtypes
from grappler.schema.messages import Message, serialize
from grappler_core.attrs import FunctionRef
from grappler_core.caching import cached_property
from grappler_core.errors import StructureError
from grappler_core.flags import EFFECT, NAMED, OPAQUE, PURE, READS
from grappler_core.prototype import index_library
from grappler_core.wire import header as field_header
from grappler_core.wire import split

STATE = EFFECT | READS

_FUNCTION_FIELD = 1
_BODY_NODE_FIELD = 3


class Library:
    def __init__(self, data: memoryview, model_ops: Iterable[Message], differentiable: bool) -> None:
        schema = graph_schema()
        schema.schema.validate(data, schema.library_row, 1)
        self.functions: dict[str, Function] = {}
        for name, function_data, n_nodes in index_library(data):
            function = Function(name, function_data, n_nodes)
            first = self.functions.setdefault(name, function)
            if first is not function and first.definition() != function.definition():
                raise StructureError(f"duplicate function name {name!r}")
        self.catalog = Catalog(self.functions, model_ops)
        self.header = protos.FunctionDefLibrary.FromString(split(data, _FUNCTION_FIELD)[1])
        self.gradients: dict[str, str] = {entry.function_name: entry.gradient_func for entry in self.header.gradient}
        self.differentiable = differentiable
        # A SymbolicGradient derives its result from these bodies, op by op, so they stay as they are.
        self.differentiated: set[Function] = set()
        self._named_by_kind: dict[int, list[Function]] = {}
        self._named_by_function: dict[Function, tuple[Graph | None, list[Function]]] = {}
        self._run_by_kind: dict[int, list[Function]] = {}
        self._instances: dict[FunctionRef, Function | None] = {}

    # What refers to what.

    def find_all(self, names: Iterable[str]) -> list[Function]:
        return [self.functions[name] for name in dict.fromkeys(names) if name in self.functions]

    def named_by_kind(self, kind: Kind) -> list[Function]:
        if kind.id not in self._named_by_kind:
            self._named_by_kind[kind.id] = self.find_all(functions_named(kind, self.catalog))
        return self._named_by_kind[kind.id]

    def named_by_graph(self, graph: Graph) -> list[Function]:
        if not graph.has_any(USES_FUNCTION):
            return []
        return [function for kind in graph.kinds_having(USES_FUNCTION) for function in self.named_by_kind(kind)]

    def named_by_function(self, function: Function) -> list[Function]:
        graph = function.body.graph if function.body else None
        known = self._named_by_function.get(function)
        if known is None or known[0] is not graph:
            if graph is not None:
                named = self.named_by_graph(graph)
            else:
                nodes = function.definition().node_def
                named = self.find_all(name for node in nodes for name in (node.op, *functions_in_attrs(node.attr)))
            known = self._named_by_function[function] = graph, named
        return known[1]

    @cached_property
    def _implementations(self) -> dict[bytes, list[Function]]:
        by_interface: dict[bytes, list[Function]] = {}
        for function in self.functions.values():
            by_interface.setdefault(function.interface, []).append(function)
        return by_interface

    def _alternatives(self, function: Function) -> list[Function]:
        """Those that TensorFlow may swap in. For inference it never takes the halves of a gradient."""
        others = self._implementations[function.interface]
        if self.differentiable or function.is_for_training:
            return others
        return [other for other in others if not other.is_for_training]

    def reachable(self, roots: Iterable[Function]) -> Iterator[Function]:
        """Callers first, and loaded. What each needs is looked up after it is yielded, so it may be changed."""
        queue = list(dict.fromkeys(roots))
        seen = set(queue)
        for function in queue:
            if not function.is_loaded:
                self.load([function])
            yield function
            needed = self.named_by_function(function)
            if function.name in self.gradients:
                needed = [*needed, *self.find_all([self.gradients[function.name]])]
            if function.interface:
                needed = [*needed, *self._alternatives(function)]
            for other in needed:
                if other not in seen:
                    seen.add(other)
                    queue.append(other)

    # Loading, and what calls do to state.

    def load(self, functions: Iterable[Function]) -> None:
        """Read the functions and all that they name."""

        def read(function: Function) -> list[Function]:
            function.read(self.catalog)
            return [callee for callee in self.named_by_function(function) if not callee.is_loaded]

        def mark_recursive(function: Function) -> None:
            function.is_recursive = True

        unread = [function for function in functions if not function.is_loaded]
        for function in post_order(unread, read, mark_recursive):
            if (body := function.body) is not None:
                roles = inherent_roles(body.graph, self.differentiable)
                if self.differentiable:
                    for node in nodes_declaring_more(body.graph, function.data, _BODY_NODE_FIELD):
                        roles[node] = roles.get(node, 0) | OPAQUE
                body.graph = function.graph_in_data = self.with_call_flags(body.graph, roles)
            function.state = self._state_of(function)
            function.is_loaded = True

    def keep_nodes(self, function: Function, names: Iterable[str]) -> None:
        """Something outside the function names these nodes of its body. A name that it lacks is passed over."""
        self.load([function])
        if (body := function.body) is not None:
            nodes = [node for node in map(body.graph.find, names) if node is not None]
            function.remark(body.graph.marked(dict.fromkeys(nodes, NAMED)))

    def _state_of(self, function: Function) -> int:
        if function.body is not None:
            return state_of(function.body.graph)
        state = 0
        for node in function.definition().node_def:
            state |= 0 if node.op in self.functions else self.catalog.describe_op(node.op)[0]
        for callee in self.named_by_function(function):
            state |= callee.state
        return state & STATE

    def settle(self, kind: Kind) -> Kind:
        """Make the kind's flags say what its functions, which are loaded, do to state."""
        flags, callees = self.catalog.flags_of(kind), self.named_by_kind(kind)
        if kind.op in FUNCTIONAL_OPS or is_direct_call(kind):
            run = functions_run(kind, self.catalog)
            if run and all(function.name in self.functions for function in run) and not flags & OPAQUE:
                # Two calls that each make a resource make two.
                flags = flags & ~(STATE | PURE) | (0 if dtypes.RESOURCE in kind.output_types else PURE)
            else:
                flags = flags & ~PURE | EFFECT
        if kind.op == "SymbolicGradient":
            self.differentiated.update(post_order(callees, self.named_by_function))
        for callee in callees:
            if callee.state:
                flags = flags & ~PURE | callee.state
        self.catalog.set_flags(kind, flags)
        return kind

    def with_call_flags(self, graph: Graph, roles: dict[int, int] | None = None) -> Graph:
        for kind in graph.kinds_having(USES_FUNCTION):
            self.settle(kind)
        return graph.marked(roles) if roles or graph.has_any(USES_FUNCTION) else graph

    def refresh_state(self, functions: list[Function]) -> bool:
        """Take note of bodies that have lost their reads or effects. Returns whether any had."""
        if all(function.body is None or function.state == self._state_of(function) for function in functions):
            return False
        for function in post_order(functions, self.named_by_function):
            if (body := function.body) is not None:
                function.remark(self.with_call_flags(body.graph))
                function.state = self._state_of(function)
        return True

    # Concrete functions.

    def instance(self, reference: FunctionRef) -> Function | None:
        """The function that runs for `reference`, if it has a body. A parametrized one is instantiated."""
        function = self.functions.get(reference.name)
        if function is None or not function.prototype.is_parametrized or function.is_recursive:
            return function if function and function.body else None
        if reference not in self._instances:
            self._instances[reference] = self._instantiate(function, reference.attrs)
        return self._instances[reference]

    def instances(self, kind: Kind) -> list[Function]:
        """Those that a call, If, Case or While runs; none unless all have bodies that fit the node."""
        if kind.id not in self._run_by_kind:
            found = [self.instance(reference) for reference in functions_run(kind, self.catalog)]
            functions = [function for function in found if function is not None]
            all_fit = len(functions) == len(found) and fits(kind, [function.types for function in functions])
            self._run_by_kind[kind.id] = functions if all_fit else []
        return self._run_by_kind[kind.id]

    def _instantiate(self, function: Function, attrs: bytes) -> Function | None:
        try:
            plain = instantiate(function.definition(), protos.NameAttrList.FromString(attrs).attr, self.catalog)
        except NotInstantiable:
            return None
        plain.signature.name = self.fresh_name(f"{function.name}_instance")
        instance = self.add(Function(plain.signature.name, serialize(plain), len(plain.node_def)))
        if function.name in self.gradients:
            self.gradients[instance.name] = self.gradients[function.name]
        self.load([instance])
        return instance if instance.body else None

    def fresh_name(self, name: str) -> str:
        while name in self.functions:
            name = f"{name}_{len(self.functions)}"
        return name

    def add(self, function: Function) -> Function:
        self.functions[function.name] = function
        if function.interface:
            vars(self).pop("_implementations", None)
        return function

    def chunks(self, kept: set[Function]) -> list[Chunk]:
        """The serialized FunctionDefLibrary of these functions."""
        chunks: list[Chunk] = []
        for function in self.functions.values():
            if function in kept:
                parts = function.chunks()
                chunks += [field_header(_FUNCTION_FIELD, sum(map(len, parts))), *parts]
        library_header = protos.FunctionDefLibrary()
        library_header.CopyFrom(self.header)
        for entries, field in (
            (library_header.gradient, "function_name"),
            (library_header.registered_gradients, "gradient_func"),
        ):
            for index in reversed(range(len(entries))):
                if (named := self.functions.get(getattr(entries[index], field))) and named not in kept:
                    del entries[index]
        return [*chunks, serialize(library_header)]
