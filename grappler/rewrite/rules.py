"""Small named rewrites in a table indexed by op, and the driver that applies them.

A rule looks at one node and answers Forward, Replace or Decline. It may add nodes for its answer to read,
and changes nothing else. The driver skips fed, pinned and malformed nodes, carries control inputs over,
and counts hits.
"""

from collections.abc import Callable, Collection, Iterable
from typing import NamedTuple, TypeAlias

from grappler.graph.core import Edit, Graph, Tensor
from grappler.graph.kinds import Kind
from grappler.rewrite.context import Context
from grappler_core import ordering, queries

MAX_REWRITES_PER_NODE = 8  # in one run
# A fold may write this much more than the constants that it frees held. Per fold, not per model, so
# that a second run has no fresh budget to spend.
MAX_GROWTH_BYTES = 4096


class Forward(NamedTuple):
    """The node's first output, the only one read, equals `tensor`, which lies behind the `bypassed` nodes."""

    tensor: Tensor
    bypassed: Collection[int] = ()


class Replace(NamedTuple):
    """The node gives the same outputs as this one, which no longer reads the `bypassed` nodes."""

    kind: Kind
    inputs: list[Tensor]
    bypassed: Collection[int] = ()


class Decline(NamedTuple):
    """The node matched, and a guard objects. A rule that does not even match answers None."""

    reason: str


Outcome: TypeAlias = Forward | Replace | Decline | None


class RuleEdit(Edit):
    """An Edit that knows shapes. They are inferred when a rule first asks."""

    def __init__(self, graph: Graph, context: Context) -> None:
        super().__init__(graph, context.facts)
        self.context = context


Rewrite: TypeAlias = Callable[[RuleEdit, int], Outcome]


class Rule(NamedTuple):
    rewrite: Rewrite
    producer_ops: frozenset[str] | None
    is_exact: bool


class RuleTable:
    def __init__(self) -> None:
        self._rules: dict[str, list[Rule]] = {}
        self._patterns: dict[bool, dict[str, frozenset[str] | None]] = {False: {}, True: {}}  # by aggressiveness

    def rule(self, *ops: str, after: Iterable[str] | None = None, exact: bool = True) -> Callable[[Rewrite], Rewrite]:
        """Register a rule for nodes of these ops, in order of priority.

        With `after`, only nodes with an input from one of those ops are tried, which a kernel checks.
        A rule that is not `exact` may change rounding, NaNs or signed zeros, and needs --aggressive.
        """

        def register(rewrite: Rewrite) -> Rewrite:
            producer_ops = None if after is None else frozenset(after)
            for op in ops:
                self._rules.setdefault(op, []).append(Rule(rewrite, producer_ops, exact))
                for patterns in [self._patterns[True], *([self._patterns[False]] if exact else [])]:
                    known = patterns.get(op, frozenset())
                    patterns[op] = None if known is None or producer_ops is None else known | producer_ops
            return rewrite

        return register

    def run(self, graph: Graph, context: Context) -> Graph:
        candidates = self.candidates(graph, context)
        if not candidates:
            return graph
        edit = RuleEdit(graph, context)
        return edit.commit() if self.apply(edit, candidates) else graph

    def candidates(self, graph: Graph, context: Context) -> list[int]:
        return queries.matching(graph, self._patterns[context.aggressive])

    def apply(self, edit: RuleEdit, nodes: Iterable[int]) -> bool:
        """Try the rules on each node, producers first. Returns whether any fired."""
        aggressive, fired = edit.context.aggressive, False
        for node in nodes:
            for _ in range(MAX_REWRITES_PER_NODE):
                if not edit.is_rewritable(node) or not self._apply_first(edit, node, aggressive):
                    break
                fired = True
        return fired

    def _apply_first(self, edit: RuleEdit, node: int, aggressive: bool) -> bool:
        for rewrite, producer_ops, is_exact in self._rules.get(edit.op(node), ()):
            if not (is_exact or aggressive) or (producer_ops is not None and not edit.reads_op(node, producer_ops)):
                continue
            if (outcome := rewrite(edit, node)) is None:
                continue
            if not isinstance(outcome, Decline) and _moves_a_read(edit, outcome):
                outcome = Decline("it reads a variable that may be assigned before its consumers run")
            if isinstance(outcome, Decline):
                edit.context.trace.stays(edit, node, outcome.reason, despite=rewrite.__name__)
                continue
            if isinstance(outcome, Forward):
                ordering.forward(edit, node, outcome.tensor, outcome.bypassed)
            else:
                ordering.replace(edit, node, outcome.kind, outcome.inputs, outcome.bypassed)
            edit.sweep()
            edit.context.trace.hits[rewrite.__name__] += 1
            for gone in (node, *filter(edit.is_dropped, outcome.bypassed)):
                heir = edit.stand_in(node) if edit.is_dropped(node) else node
                edit.context.trace.changed(edit, gone, f"is rewritten by {rewrite.__name__}", heir)
            return True
        return False


def _moves_a_read(edit: Edit, outcome: Forward | Replace) -> bool:
    tensors = [tensor for node in outcome.bypassed for tensor in edit.inputs(node)]
    tensors += [outcome.tensor] if isinstance(outcome, Forward) else []
    return any(ordering.may_change_later(edit, tensor) for tensor in tensors)
