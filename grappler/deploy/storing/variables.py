"""The variables that hold weights."""

from grappler.graph.core import Edit
from grappler.ops.facts import Shape
from grappler.program.program import Program


def add_variable(edit: Edit, program: Program, node: int, shape: Shape) -> int:
    """One for the value of `node`."""
    # The MetaGraphs of a SavedModel share one checkpoint, and a name may have another value in each.
    index = next((i for i, other in enumerate(program.file.meta_graphs) if other is program.source), 0)
    variable = edit.add(f"/stored{index or ''}", edit.catalog.kind("NoOp"), [], node)
    attrs = {"dtype": edit.dtype((node, 0)), "shape": shape, "shared_name": edit.name(variable).encode()}
    edit.rewrite(variable, edit.catalog.kind("VarHandleOp", **attrs))
    return variable
