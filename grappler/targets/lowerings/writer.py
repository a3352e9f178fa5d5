"""Expressions written into an edit, for the lowerings that no rule can state: they reach far, or hold large tables."""

import math
from typing import Any

from grappler.functions.module import Module
from grappler.graph import core
from grappler.rewrite.context import Context
from grappler.rewrite.expressions import Expression
from grappler.rewrite.templates import make_template
from grappler.rewrite.views import Node, Source
from grappler.rewrite.visits import Neighbourhood, tensors_in
from grappler.schema import dtypes
from grappler_core.splice import Site, splice


class Writer:
    """Whoever uses it answers for a rule's guarantees, but for that of order. Raises Unavailable."""

    def __init__(self, graph: core.Graph, context: Context) -> None:
        self.edit = edit = context.edit(graph)
        self.module: Module = context.module
        self._trace = context.trace
        self._source = Source(edit, lambda: edit)

    def nodes(self, ops: frozenset[str]) -> list[Node]:
        """Those of the graph as it was that may be rewritten, producers first."""
        return [self.node(node) for node in self.edit.graph.with_ops(ops) if self.edit.is_rewritable(node)]

    def node(self, index: int) -> Node:
        return Node(self._source, index)

    def replace(self, node: Node, expression: Any, dtype: int | None = None) -> None:
        """With a list of expressions, if it has several outputs. `dtype` is for a node whose type changes."""
        dtype = self.edit.dtype((node.index, 0)) if dtype is None else dtype
        around = Neighbourhood(self.edit, node.index, dtype, [self._source])
        around.take_in(set())
        around.reach(tensor._id for tensor in tensors_in(expression))
        template = make_template(self.module, around.scene(math.inf, False), expression, takes_all_outputs=True)
        splice(self.edit, Site(template, around.tensors, around.uses))

    def replace_input(self, node: Node, slot: int, expression: Expression) -> None:
        """Other readers of that tensor keep it. Its producer must be pure, and have one output."""
        edit, (old, _) = self.edit, self.edit.input(node.index, slot)
        copy = edit.add("/own", edit.kind(old), edit.inputs(old), old)
        for control in edit.controls(old):
            edit.add_control(copy, control)
        edit.set_input(node.index, slot, (copy, 0))
        self.replace(self.node(copy), expression, dtypes.INVALID)

    def count(self, rule: str, node: Node) -> None:
        self._trace.hits[rule] += 1
        self._trace.changed(self.edit, node.index, f"is rewritten by {rule}")
