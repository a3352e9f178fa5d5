"""A loop of a fixed number of steps as that many calls of its body, which the pass `function` inlines."""

from collections.abc import Callable
from dataclasses import dataclass

from grappler.graph.core import Graph
from grappler.graph.kinds import Kind
from grappler.ops.traits import WHILES
from grappler.rewrite.context import Context
from grappler.targets.loops.anatomy import Loop
from grappler.targets.lowerings.writer import Writer
from grappler_core import ordering
from grappler_core.attrs import FunctionRef

MAX_UNROLLED_NODES = 20_000  # for each loop


@dataclass(frozen=True)
class Unrolling:
    is_taken: Callable[[Loop], bool] = lambda _: False  # by the converter; such a loop stays, since it is smaller
    name: str = "lower_fixed_loops"

    def run(self, graph: Graph, context: Context) -> Graph:
        if not graph.with_ops(WHILES):
            return graph
        writer = Writer(graph, context)
        for node in writer.nodes(WHILES):
            if (loop := Loop.of(node, context.module)) is None or self.is_taken(loop):
                continue
            if n_steps := _count_steps(writer, loop, MAX_UNROLLED_NODES // max(loop.body.n_nodes, 1)):
                _unroll(writer, loop, n_steps)
                writer.count("unroll_loop", node)
            else:
                reason = f"its number of steps is not fixed, or they would take over {MAX_UNROLLED_NODES:,} nodes"
                context.trace.stays(writer.edit, node.index, reason, despite="unroll_loop")
        return writer.edit.commit()


def _calls(writer: Writer, loop: Loop) -> list[Kind]:
    """Of the condition and of the body."""
    library = writer.module.library
    return [
        library.settle(
            library.catalog.kind("PartitionedCall", Tin=f.types[0], Tout=f.types[1], f=FunctionRef(f.name, b""))
        )
        for f in (loop.cond, loop.body)
    ]


def _count_steps(writer: Writer, loop: Loop, limit: int) -> int | None:
    """The shape analysis follows small integers, so it can play the loop through, whichever way that counts."""
    (test, step), shapes = _calls(writer, loop), writer.module.shapes
    variables = [writer.edit.fact(start._id) for start in loop.starts]
    for n_steps in range(limit + 1):
        (goes_on,) = shapes.transfer(test, variables, False)
        if goes_on.shape != () or goes_on.elements != (1,):
            return n_steps if goes_on.shape == () and goes_on.elements == (0,) else None
        variables = list(shapes.transfer(step, variables, False))
    return None


def _unroll(writer: Writer, loop: Loop, n_steps: int) -> None:
    edit, node, (_, step) = writer.edit, loop.node.index, _calls(writer, loop)
    starts = values = edit.inputs(node)
    for index in range(n_steps):
        call = edit.add(f"/step_{index}", step, values, node)
        for control in edit.controls(node):
            edit.add_control(call, control)
        values = [start if loop.is_invariant(port) else (call, port) for port, start in enumerate(starts)]
    ordering.replace(edit, node, edit.catalog.kind("IdentityN", T=step.output_types), values)
