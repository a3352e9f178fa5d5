"""Which of the calls that may be inlined are: the budgets that keep graphs small."""

from collections import Counter

from grappler.functions.body import Scope
from grappler.functions.calls import USES_FUNCTION
from grappler.functions.function import Function
from grappler.functions.traversal import post_order
from grappler.graph.core import Graph
from grappler.graph.kinds import Kind
from grappler.passes.function.guards import Guards
from grappler.passes.function.templates import make_stamp
from grappler.rewrite.context import Context
from grappler_core.caching import cached_property
from grappler_core.flags import FED, OPAQUE
from grappler_core.stamp import Stamp

# Inlining adds at most this many nodes to a model.
BUDGET_NODES = 250_000
BUDGET_NODES_PER_NODE = 100
# tf.saved_model.load takes time for every node of the library, so bodies that serve no signature must not grow much.
MAX_NODES_INLINED_OFF_PATH = 32

OVER_BUDGET = (
    f"inlining would pass the budget of {BUDGET_NODES:,} nodes plus {BUDGET_NODES_PER_NODE} for each of the model's"
)


class _Spent:
    n_nodes = 0


class Policy:
    """Holds for one round of the pipeline."""

    def __init__(self, context: Context) -> None:
        self.guards = Guards(context)
        self._module, self._library = context.module, context.module.library
        self._spent = context.cache(_Spent)
        self._stamps: dict[int, Stamp] = {}
        self._expansions: dict[Function, int] = {}
        self._explosive: set[str] = set()  # functions that a call over the budget reaches

    def why_stays(self, graph: Graph, node: int, scope: Scope) -> str:
        if graph.is_fed(node):
            return "it is fed"
        if graph.is_opaque(node):
            return "it is the saver's, or belongs to a compiled cluster"
        kind = graph.kind(node)
        if objection := self.guards.objection(kind):
            return objection
        callee = self.guards.callee(kind)
        assert callee is not None
        if objection := self._objection_in(scope, callee):
            return objection
        if scope.name in self._explosive or callee.name in self._explosive:
            return OVER_BUDGET
        if len(graph.inputs(node)) != kind.n_inputs:
            return "its inputs do not match the function's arguments"
        return "the function pass did not run after it appeared"

    @cached_property
    def _off_path(self) -> set[str]:
        module = self._module
        if not module.exported:
            return set()
        roots = [*self._library.named_by_graph(module.top.graph), *module.serving]
        return self._library.functions.keys() - {f.name for f in post_order(roots, self._library.named_by_function)}

    @cached_property
    def _n_uses(self) -> Counter[Function]:
        uses = (callee for scope in self._module.scopes() for callee in self.guards.callees(scope.graph))
        return Counter([*uses, *self._module.exported])

    def _objection_in(self, scope: Scope, callee: Function) -> str | None:
        if self.guards.is_trained(scope):
            return "the model can be fine-tuned, and its gradients rely on the call (see --signature and --freeze)"
        if not self._module.may_grow and self._n_uses[callee] > 1:
            return "a copy of its body would make the model larger (see --signature and --freeze)"
        is_copied = scope.name in self._off_path and self._n_uses[callee] != 1
        if is_copied and self._expansion(callee) > MAX_NODES_INLINED_OFF_PATH:
            return "it serves no signature, and a copy of its body would slow loading"
        return None

    def _inlinable_callees(self, graph: Graph, nodes: list[int]) -> list[Function | None]:
        kinds = [graph.kind(node) for node in nodes]
        by_kind = {kind: None if self.guards.objection(kind) else self.guards.callee(kind) for kind in set(kinds)}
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
            self._spent.n_nodes += n_nodes
        return can_afford

    @property
    def _budget_left(self) -> int:
        return BUDGET_NODES + BUDGET_NODES_PER_NODE * self._module.n_nodes_read - self._spent.n_nodes

    def is_explosive(self, name: str) -> bool:
        return name in self._explosive

    def choose(self, graph: Graph, scope: Scope) -> list[int]:
        """The calls of the graph to inline, with all that they call in turn."""
        if scope.name in self._explosive:
            return []
        nodes = [node for node in graph.having(USES_FUNCTION) if not graph.has(node, FED | OPAQUE)]
        callees = self._inlinable_callees(graph, nodes)
        sizes = {f: self._expansion(f) for f in dict.fromkeys(callees) if f and not self._objection_in(scope, f)}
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
        if (
            self.guards.objection(kind)
            or (callee := self.guards.callee(kind)) is None
            or self._objection_in(scope, callee)
        ):
            return None
        assert callee.body is not None
        if kind.id not in self._stamps or self._stamps[kind.id].body is not callee.body.graph:
            self._stamps[kind.id] = make_stamp(callee.body, kind)
        return self._stamps[kind.id]
