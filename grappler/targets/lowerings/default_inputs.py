"""Makes a plain Placeholder of each input that has a default. OpenVINO would take the default, and drop the input."""

from grappler.graph.core import Edit
from grappler.program.program import Program
from grappler.program.resources import find_nodes
from grappler.rewrite.context import Context
from grappler.targets.handover import hand_over


def require_inputs(program: Program, context: Context) -> None:
    scope = program.module.top
    graph, edit = scope.graph, Edit(scope.graph)
    if not (optional := set(graph.with_ops({"PlaceholderWithDefault"}))):
        return
    inputs = hand_over(program, "", is_folder=False).inputs
    for node in sorted(optional.intersection(find_nodes(graph, (end.tensor for end in inputs)))):
        attrs = graph.kind(node).attrs
        edit.rewrite(node, graph.catalog.kind("Placeholder", dtype=attrs["dtype"], shape=attrs["shape"]), [])
        context.trace.notes.append(f"the input {graph.name(node)!r} has lost its default; --bind makes it a constant")
    scope.graph = edit.commit()
