"""Which calls are inlined: the guards that keep answers the same, and the budgets that keep graphs small."""

from collections import Counter
from functools import cached_property

from grappler.functions.body import Scope
from grappler.functions.calls import USES_FUNCTION, functions_run, is_call
from grappler.functions.function import Function
from grappler.functions.traversal import post_order
from grappler.graph.kinds import Kind
from grappler.passes.base.context import Context
from grappler.passes.function.templates import control_flow_objection, make_stamp
from grappler_core.flags import FED, PINNED
from grappler_core.graph import Graph
from grappler_core.stamp import Stamp

# Inlining adds at most this many nodes to a model.
BUDGET_NODES = 250_000
BUDGET_NODES_PER_NODE = 100
# tf.saved_model.load takes time for every node of the library, so bodies that serve no signature must not grow much.
MAX_NODES_INLINED_OFF_PATH = 32

OVER_BUDGET = (
    f"inlining would pass the budget of {BUDGET_NODES:,} nodes plus {BUDGET_NODES_PER_NODE} for each of the model's"
)


class Policy:
    """Holds for one round of the pipeline."""

    def __init__(self, context: Context) -> None:
        self._module, self._library, self._settings = context.module, context.module.library, context.settings
        self._spent: Counter[str] = context.memory.setdefault("inlining budget", Counter())
        self._objections: dict[int, str | None] = {}
        self._cloning_objections: dict[int, str | None] = {}
        self._stamps: dict[int, Stamp] = {}
        self._expansions: dict[Function, int] = {}
        self._explosive: set[str] = set()  # functions that a call over the budget reaches

    @classmethod
    def of(cls, context: Context) -> "Policy":
        if cls not in context.round_memory:
            context.round_memory[cls] = cls(context)
        return context.round_memory[cls]

    def callee(self, kind: Kind) -> Function | None:
        functions = self._library.instances(kind) if is_call(kind) else []
        return functions[0] if functions else None

    # Guards.

    def why_stays(self, graph: Graph, node: int, scope: Scope) -> str:
        if graph.flags(node) & FED:
            return "it is fed"
        if graph.flags(node) & PINNED:
            return "it is the saver's, or belongs to a compiled cluster"
        kind = graph.kind(node)
        if objection := self._objection(kind):
            return objection
        callee = self.callee(kind)
        assert callee is not None
        if not self._pays_off(callee, scope):
            return "it serves no signature, and a copy of its body would slow loading"
        if scope.name in self._explosive or callee.name in self._explosive:
            return OVER_BUDGET
        if len(graph.inputs(node)) != kind.n_inputs:
            return "its inputs do not match the function's arguments"
        return "the function pass did not run after it appeared"

    def _objection(self, kind: Kind) -> str | None:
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
        if kind.attrs.get("_XlaMustCompile") or function.has_flag("_XlaMustCompile"):
            return "it is compiled by XLA"
        if function.interface and not self._settings.one_device:
            return "TensorFlow picks one of several implementations (api_implements) as it loads the model"
        if self._library.differentiable and function.name in self._library.gradients:
            return "its function has a custom gradient"
        if function.has_nameless_resource:
            return "its function holds a resource that has no name of its own"
        if function.has_seeded_stream and self._n_paths[function] > 1:
            return "its calls draw from one seeded random stream"
        return None

    def _objection_to_inlining(self, kind: Kind) -> str | None:
        function = self.callee(kind)
        assert function is not None and function.body is not None
        if function.has_flag("_noinline") and not self._settings.erase_noinline:
            return "its function is marked _noinline (see --erase-noinline)"
        return control_flow_objection(function.body)

    def _callees(self, graph: Graph) -> list[Function]:
        """Once for each node that names them."""
        kinds = map(graph.kind, graph.having(USES_FUNCTION))
        return [f for kind in kinds for f in self._library.instances(kind) or self._library.named_by_kind(kind)]

    def _callees_of(self, function: Function) -> list[Function]:
        return self._callees(function.body.graph) if function.body else 2 * self._library.named_by_function(function)

    @cached_property
    def _n_paths(self) -> Counter[Function]:
        """The ways in which each function can come to run: 1, or more."""
        n_paths = Counter([*self._callees(self._module.top.graph), *self._module.exported])
        for function in reversed(list(post_order(list(n_paths), self._callees_of))):
            for callee in self._callees_of(function):
                n_paths[callee] += 2 if function.is_recursive else min(n_paths[function], 2)
        return n_paths

    # Budgets.

    @cached_property
    def _off_path(self) -> set[str]:
        module = self._module
        if not module.exported:
            return set()
        roots = [*self._library.named_by_graph(module.top.graph), *module.serving]
        return self._library.functions.keys() - {f.name for f in post_order(roots, self._library.named_by_function)}

    @cached_property
    def _n_uses(self) -> Counter[Function]:
        uses = (callee for scope in self._module.scopes() for callee in self._callees(scope.graph))
        return Counter([*uses, *self._module.exported])

    def _pays_off(self, callee: Function, scope: Scope) -> bool:
        if scope.name not in self._off_path:
            return True
        return self._n_uses[callee] == 1 or self._expansion(callee) <= MAX_NODES_INLINED_OFF_PATH

    def _inlinable_callees(self, graph: Graph, nodes: list[int]) -> list[Function | None]:
        kinds = [graph.kind(node) for node in nodes]
        by_kind = {kind: None if self._objection(kind) else self.callee(kind) for kind in set(kinds)}
        return [by_kind[kind] for kind in kinds]

    def _inlined_by(self, function: Function) -> list[Function]:
        assert function.body is not None
        graph = function.body.graph
        return list(filter(None, self._inlinable_callees(graph, graph.having(USES_FUNCTION))))

    def _expansion(self, function: Function) -> int:
        """Its nodes once every call in it is inlined, without doing so."""

        def unknown_callees(caller: Function) -> list[Function]:
            return [callee for callee in self._inlined_by(caller) if callee not in self._expansions]

        if function not in self._expansions:
            for caller in post_order([function], unknown_callees):
                sizes = [self._expansions.get(callee, 1 << 62) for callee in self._inlined_by(caller)]
                self._expansions[caller] = min(caller.n_nodes + sum(sizes), 1 << 62)
        return self._expansions[function]

    def spend(self, n_nodes: int) -> bool:
        if can_afford := n_nodes <= self._budget_left:
            self._spent["nodes"] += n_nodes
        return can_afford

    @property
    def _budget_left(self) -> int:
        return BUDGET_NODES + BUDGET_NODES_PER_NODE * self._module.n_nodes_read - self._spent["nodes"]

    def is_explosive(self, name: str) -> bool:
        return name in self._explosive

    def choose(self, graph: Graph, scope: Scope) -> list[int]:
        """The calls of the graph to inline, with all that they call in turn."""
        if scope.name in self._explosive:
            return []
        nodes = [node for node in graph.having(USES_FUNCTION) if not graph.flags(node) & (FED | PINNED)]
        callees = self._inlinable_callees(graph, nodes)
        sizes = {f: self._expansion(f) for f in dict.fromkeys(callees) if f is not None and self._pays_off(f, scope)}
        calls = {node: callee for node, callee in zip(nodes, callees, strict=True) if callee in sizes}
        if not self.spend(sum([sizes[callee] for callee in calls.values()])):
            # Inlining part of the way down would only make a larger library, so all below them is left too.
            share = self._budget_left // len(calls)
            too_large = [function for function, size in sizes.items() if size > share]
            self._explosive.update(function.name for function in post_order(too_large, self._inlined_by))
            calls = {node: callee for node, callee in calls.items() if sizes[callee] <= share}
            self.spend(sum(sizes[callee] for callee in calls.values()))
        return list(calls)

    def stamp_for(self, kind: Kind, scope: Scope) -> Stamp | None:
        if self._objection(kind) or (callee := self.callee(kind)) is None or not self._pays_off(callee, scope):
            return None
        assert callee.body is not None
        if kind.id not in self._stamps or self._stamps[kind.id].body is not callee.body.graph:
            self._stamps[kind.id] = make_stamp(callee.body, kind)
        return self._stamps[kind.id]
