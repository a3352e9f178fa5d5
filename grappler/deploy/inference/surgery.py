"""Edits to the top graph and to function bodies, which take effect together."""

from collections.abc import Collection

import numpy as np

from grappler.errors import InputError
from grappler.functions.body import Scope
from grappler.functions.module import Module
from grappler.graph.core import Edit
from grappler.program.activations import Value
from grappler.schema import dtypes
from grappler_core import ordering
from grappler_core.flags import FETCHABLE


def _in_top_graph(node: Value) -> Value:
    """The node, or the call that runs it."""
    while (caller := node.activation.caller) is not None:
        node = Value(caller, node.activation.call)
    return node


class Surgery:
    """A body is changed for all its callers. What the top graph no longer reads is left for the passes to drop."""

    def __init__(self, module: Module, kept: Collection[str]) -> None:
        self._module, self._kept = module, kept
        self._edits: dict[Scope, Edit] = {}
        self._done: set[tuple[Scope, int]] = set()
        self.rewritten: list[str] = []  # the nodes whose change shows in the answers

    def is_kept(self, node: Value) -> bool:
        return node.activation.caller is None and node.name in self._kept

    def refuse(self, node: Value, doubt: str) -> None:
        """Raises, unless the user has settled the doubt."""
        if (name := _in_top_graph(node).name) not in self._kept:
            raise InputError(
                f"--inference cannot tell what {node.label} does at inference: {doubt}. "
                f"To leave it as it is, name {name!r} with --keep"
            )

    def edit(self, node: Value) -> Edit | None:
        """The edit in which to change the node; None if another call of its function has seen to it."""
        scope = node.activation.scope
        if (scope, node.node) in self._done:
            return None
        self._done.add((scope, node.node))
        if scope not in self._edits:
            graph = node.activation.graph
            self._edits[scope] = Edit(graph.marked(everywhere=FETCHABLE) if scope is self._module.top else graph)
        return self._edits[scope]

    def forward(self, node: Value, source: Value) -> None:
        """The node hands on a tensor of its own graph, and waits for none of its old inputs."""
        if edit := self.edit(node):
            edit.rewrite(node.node, edit.catalog.kind("Identity", T=edit.dtype(source.tensor)), [source.tensor])

    def set_number(self, node: Value, number: float) -> None:
        if edit := self.edit(node):
            array = np.array(number, dtypes.to_numpy(edit.dtype(node.tensor)))
            ordering.replace(edit, node.node, edit.catalog.constant(array), [])

    def commit(self) -> bool:
        """Returns whether anything changed."""
        for scope, edit in self._edits.items():
            scope.graph = edit.commit()
        if self._edits.keys() - {self._module.top}:
            self._module.refresh_calls()
        return bool(self._edits)
