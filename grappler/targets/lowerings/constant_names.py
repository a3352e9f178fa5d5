"""Renames a function's constants, so that no other name starts with theirs.

TensorFlow.js's converter moves them out of the function, and takes every input that starts with such a name for one.
"""

from bisect import bisect_left
from itertools import count

from grappler.graph.core import Edit, Graph
from grappler.program.program import Program
from grappler.rewrite.context import Context


def set_constants_apart(program: Program, _: Context) -> None:
    for scope in program.module.scopes():
        if scope is not program.module.top:
            scope.graph = _renamed(scope.graph)


def _renamed(graph: Graph) -> Graph:
    edit, constants = Edit(graph), set(graph.with_ops({"Const"}))
    others = sorted(graph.name(node) for node in range(graph.n_nodes) if node not in constants)

    def starts_another(name: str) -> bool:
        place = bisect_left(others, name)
        return place < len(others) and others[place].startswith(name)

    candidates = (f"constant_{number}" for number in count())
    free = (name for name in candidates if graph.find(name) is None and not starts_another(name))
    for node in sorted(constants):
        if starts_another(graph.name(node)):
            edit.rename(node, next(free))
    return edit.commit()
