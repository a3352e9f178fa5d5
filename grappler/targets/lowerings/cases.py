"""A Case, which `tf.switch_case` writes and no converter takes, as nested If nodes."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from grappler.functions.function import Function
from grappler.functions.library import Library
from grappler.graph.core import Edit, Graph, Tensor
from grappler.graph.kinds import Kind
from grappler.ops.traits import CASES
from grappler.rewrite.context import Context
from grappler.rewrite.values import PlainShape, plain_shape
from grappler.schema import dtypes
from grappler.targets.lowerings.outlining import Outline
from grappler_core import ordering
from grappler_core.attrs import FunctionRef


@dataclass(frozen=True)
class Cases:
    name: str = "lower_cases"

    def run(self, graph: Graph, context: Context) -> Graph:
        if not graph.with_ops(CASES):
            return graph
        edit, library = context.edit(graph), context.module.library
        for node in filter(edit.is_rewritable, graph.with_ops(CASES)):
            branches = library.instances(edit.kind(node))
            if not branches or any(f.state or f.is_recursive or f.has_nameless_resource for f in branches):
                context.trace.stays(edit, node, "a branch touches state", despite="nest_ifs")
                continue
            inputs, outputs = edit.inputs(node), [(node, port) for port in range(len(branches[0].types[1]))]
            shapes = ([plain_shape(edit.shape(tensor)) for tensor in side] for side in (inputs, outputs))
            choice = _Choice(library, branches, *shapes)
            edit.rewrite(node, *choice.among(range(len(branches)), edit, inputs, node))
            context.trace.hits["nest_ifs"] += 1
            context.trace.changed(edit, node, "is rewritten by nest_ifs")
        return edit.commit()


@dataclass(frozen=True)
class _Choice:
    """Each new function takes the Case's inputs, the index first."""

    library: Library
    branches: Sequence[Function]
    input_shapes: list[PlainShape]
    output_shapes: list[PlainShape]

    def among(self, indices: range, edit: Edit, inputs: list[Tensor], beside: int) -> tuple[Kind, list[Tensor]]:
        """The node that runs one of these branches. Any index outside of them takes the last, as in a Case."""
        arguments, results = self.branches[0].types
        if len(indices) == 1:
            branch = FunctionRef(self.branches[indices[0]].name, b"")
            call = edit.catalog.kind("PartitionedCall", Tin=arguments, Tout=results, f=branch)
            return self.library.settle(call), inputs[1:]
        half = len(indices) // 2

        def compare(op: str, bound: int) -> Tensor:
            constant = ordering.add_constant(edit, "/bound", np.array(bound, np.int32), beside)
            return edit.add_op(f"/{op}", op, [inputs[0], constant], beside, T=dtypes.INT32)

        bounds = [compare("GreaterEqual", indices[0]), compare("Less", indices[half])]
        kind = edit.catalog.kind(
            "StatelessIf",
            Tcond=dtypes.BOOL,
            Tin=(dtypes.INT32, *arguments),
            Tout=results,
            then_branch=self._function(indices[:half]),
            else_branch=self._function(indices[half:]),
            output_shapes=tuple(self.output_shapes),
        )
        return self.library.settle(kind), [edit.add_op("/LogicalAnd", "LogicalAnd", bounds, beside), *inputs]

    def _function(self, indices: range) -> FunctionRef:
        arguments, results = self.branches[0].types
        outline = Outline(self.library, "case_branch", (dtypes.INT32, *arguments), results, self.input_shapes)
        edit, (index, _) = outline.edit, outline.arguments[0]
        node = edit.add("/choice", *self.among(indices, edit, outline.arguments, index), index)
        return outline.finish([(node, port) for port in range(len(results))])
