"""A whole GraphDef: the top graph, and the functions that it or its users need."""

from collections import Counter
from collections.abc import Iterable, Iterator
from typing import TYPE_CHECKING

from grappler import protos
from grappler.functions.body import Chunk, Scope
from grappler.functions.function import Function
from grappler.functions.library import Library
from grappler.graph.colocation import repair_colocation
from grappler.graph.declared_shapes import nodes_declaring_more
from grappler.graph.roles import inherent_roles
from grappler.schema.fields import FIELDS, Use
from grappler.schema.messages import Message, serialize
from grappler_core.caching import cached_property
from grappler_core.emit import emit
from grappler_core.flags import OPAQUE
from grappler_core.prototype import ops_of_nodes
from grappler_core.scan import NodeIndex, scan_graph
from grappler_core.wire import header, split

if TYPE_CHECKING:
    from grappler.functions.shapes import ModuleShapes

_NODE_FIELD = 1
_LIBRARY_FIELD = 2


class Module:
    def __init__(self, data: memoryview, model_ops: Iterable[Message] = (), differentiable: bool = False) -> None:
        """WireError or StructureError if `data` is no GraphDef. No node is a root yet."""
        libraries: list[Chunk] = []
        others: list[bytes] = []
        index = NodeIndex(data)
        for fields in index.others:
            bodies, rest = split(fields, _LIBRARY_FIELD)
            libraries += bodies
            others.append(rest)
        self._data = data
        self._has_library = bool(libraries)
        self.graph_header = protos.GraphDef.FromString(b"".join(others))  # versions, debug info and unknown fields
        library_data = libraries[0] if len(libraries) == 1 else b"".join(libraries)
        self.library = Library(memoryview(library_data), model_ops, differentiable)
        self.catalog = self.library.catalog
        self.functions_read = list(self.library.functions.values())

        graph = scan_graph(self.catalog, index)
        self.library.load(self.library.named_by_graph(graph))
        self.top = Scope("", self.library.with_call_flags(graph))
        self.exported: list[Function] = []  # named from outside, by an object graph
        self.serving: list[Function] = []  # those among them that are signatures
        self.aliased: list[Function] = []  # those that other tools look up, and look for calls of
        self.may_grow = True
        self.reader_ops: frozenset[str] | None = None  # those of the converter that it is for, if any
        self.idiom_nodes: list[str] = []  # in the top graph; an importer matches them as they stand
        self.trains_top_graph = self.trains_functions = False  # where a loader lets users take gradients
        self.graph_read = graph
        self.n_nodes_read = graph.n_nodes + sum([function.n_nodes_in_data for function in self.functions_read])

    @property
    def differentiable(self) -> bool:
        """Whether users may yet take gradients of it."""
        return self.library.differentiable

    @cached_property
    def shapes(self) -> "ModuleShapes":
        from grappler.functions.shapes import ModuleShapes

        return ModuleShapes(self.library, self.graph_header.versions.producer)

    def inherent_roles(self) -> dict[int, int]:
        roles = inherent_roles(self.top.graph, self.differentiable)
        opaque = [node for node in map(self.top.graph.find, self.idiom_nodes) if node is not None]
        if self.trains_top_graph:
            opaque += nodes_declaring_more(self.top.graph, self._data, _NODE_FIELD)
        for node in opaque:
            roles[node] = roles.get(node, 0) | OPAQUE
        return roles

    def functions(self) -> Iterator[Function]:
        """Those that are needed, callers first. Changing one as it is yielded changes what follows."""
        if not self.library.functions:
            return iter(())
        return self.library.reachable([*self.library.named_by_graph(self.top.graph), *self.exported])

    def scopes(self) -> Iterator[Scope]:
        """The top graph, then the bodies that it needs once the caller is done with it."""
        yield self.top
        for function in self.functions():
            if function.body is not None and function not in self.library.differentiated:
                yield function.body

    def count_nodes(self) -> int:
        return self.top.graph.n_nodes + sum([function.n_nodes for function in self.functions()])

    def count_ops(self) -> Counter[str]:
        counts = Counter(self.top.graph.count_ops())
        for function in self.functions():
            counts.update(function.count_ops())
        return counts

    def count_ops_read(self) -> Counter[str]:
        counts = Counter(self.graph_read.count_ops())
        for function in self.functions_read:
            counts.update(ops_of_nodes(function.data))
        return counts

    def refresh_calls(self) -> bool:
        """Let calls know if their functions no longer touch state. Returns whether any was told."""
        if changed := self.library.refresh_state(list(self.functions())):
            self.top.graph = self.library.with_call_flags(self.top.graph)
        return changed

    def repair_colocation(self) -> bool:
        """In the top graph, and in the bodies that a pass changed. Returns whether any needed it."""
        edited = [f.body for f in self.functions() if f.body is not None and f.is_edited]
        repaired = False
        for scope in (self.top, *edited):
            before, scope.graph = scope.graph, repair_colocation(scope.graph)
            repaired |= scope.graph is not before
        return repaired

    def chunks(self, splice_bytes: int) -> list[Chunk]:
        """The serialized GraphDef. Spans of at least `splice_bytes` are not copied."""
        functions = set(self.functions())
        trailer = self.library.chunks(functions) if self._has_library or functions else []
        if trailer:
            trailer.insert(0, header(_LIBRARY_FIELD, sum(map(len, trailer))))
        return emit(self.top.graph, [*trailer, serialize(self._current_header(functions))], splice_bytes)

    def _current_header(self, functions: set[Function]) -> Message:
        if not self.graph_header.HasField("debug_info"):
            return self.graph_header
        scopes = {"": self.top} | {function.name: function.body for function in functions}
        graph_header = protos.GraphDef()
        graph_header.CopyFrom(self.graph_header)
        for field in FIELDS["GraphDebugInfo"][Use.TRACE].split():
            traces = getattr(graph_header.debug_info, field.removesuffix(".key"))
            for key in list(traces):
                node, _, function = key.partition("@")
                if function not in scopes or ((scope := scopes[function]) and scope.graph.find(node) is None):
                    del traces[key]
        return graph_header
