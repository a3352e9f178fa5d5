"""The calls that must stay calls, lest the answers change or a user's mark be ignored."""

from collections import Counter

from grappler.functions.body import Scope
from grappler.functions.calls import USES_FUNCTION, functions_run, is_call
from grappler.functions.function import Function
from grappler.functions.traversal import post_order
from grappler.graph.core import Graph
from grappler.graph.kinds import Kind
from grappler.passes.function.templates import control_flow_objection
from grappler.rewrite.context import Context
from grappler_core.caching import cached_property


class Guards:
    """Holds for one round of the pipeline."""

    def __init__(self, context: Context) -> None:
        self._module, self._library, self._settings = context.module, context.module.library, context.settings
        self._objections: dict[int, str | None] = {}
        self._cloning_objections: dict[int, str | None] = {}

    def callee(self, kind: Kind) -> Function | None:
        functions = self._library.instances(kind) if is_call(kind) else []
        return functions[0] if functions else None

    def objection(self, kind: Kind) -> str | None:
        if kind.id not in self._objections:
            self._objections[kind.id] = self.objection_to_cloning(kind) or self._objection_to_inlining(kind)
        return self._objections[kind.id]

    def objection_to_cloning(self, kind: Kind) -> str | None:
        """Why no copy of the function may stand in for it."""
        if kind.id not in self._cloning_objections:
            self._cloning_objections[kind.id] = self._find_objection_to_cloning(kind)
        return self._cloning_objections[kind.id]

    def _find_objection_to_cloning(self, kind: Kind) -> str | None:
        references = functions_run(kind, self._library.catalog) if is_call(kind) else ()
        if not references:
            return "it is no well-formed call"
        if (named := self._library.functions.get(references[0].name)) is None:
            return "its function is not in the library"
        if named.is_recursive:
            return "its function is recursive"
        if (function := self.callee(kind)) is None:
            return "its function has unknown ops, attributes without a value, or other types than the call"
        if objection := self._objection_of_marks(kind, function):
            return objection
        if function.interface and not self._settings.one_device:
            return "TensorFlow picks one of several implementations (api_implements) as it loads the model"
        if self._library.differentiable and function.name in self._library.gradients:
            return "its function has a custom gradient"
        if function in self._module.aliased:
            return "its function has an alias, by which other tools find it"
        if function.has_nameless_resource:
            return "its function holds a resource that has no name of its own"
        if function.has_seeded_stream and not self._settings.copy_seeded_streams and self._n_paths[function] > 1:
            return "its calls draw from one seeded random stream"
        return None

    def _objection_of_marks(self, kind: Kind, function: Function) -> str | None:
        if (fuses := self._settings.converter_fuses) is not None:  # no other mark means anything there
            return "the target's converter makes one op of it" if fuses(function) else None
        if kind.attrs.get("_XlaMustCompile") or function.has_flag("_XlaMustCompile"):
            return "it is compiled by XLA"
        if function.stands_for_an_op and not self._settings.erase_noinline:
            return "its function is marked _implements, so a converter may make one op of it (see --erase-noinline)"
        return None

    def _objection_to_inlining(self, kind: Kind) -> str | None:
        function = self.callee(kind)
        assert function is not None and function.body is not None
        if function.has_flag("_noinline") and not self._settings.erase_noinline:
            return "its function is marked _noinline (see --erase-noinline)"
        return control_flow_objection(function.body)

    def is_trained(self, scope: Scope) -> bool:
        """Whether users may take gradients in this graph. They depend on each call staying one.

        The gradient of what only an unread result needs is zero, not None. Shapes and handle data come from the
        function's signature and its nodes. A custom gradient reads tensors of that very function.
        """
        return self._module.trains_top_graph if scope is self._module.top else self._module.trains_functions

    def callees(self, graph: Graph) -> list[Function]:
        """Once for each node that names them."""
        kinds = map(graph.kind, graph.having(USES_FUNCTION))
        return [f for kind in kinds for f in self._library.instances(kind) or self._library.named_by_kind(kind)]

    def _callees_of(self, function: Function) -> list[Function]:
        return self.callees(function.body.graph) if function.body else 2 * self._library.named_by_function(function)

    @cached_property
    def _n_paths(self) -> Counter[Function]:
        """The ways in which each function can come to run: 1, or more."""
        n_paths = Counter([*self.callees(self._module.top.graph), *self._module.exported])
        for function in reversed(list(post_order(list(n_paths), self._callees_of))):
            for callee in self._callees_of(function):
                n_paths[callee] += 2 if function.is_recursive else min(n_paths[function], 2)
        return n_paths
