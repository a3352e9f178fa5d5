"""Copies small integer constants into the branches of TensorFlow 1's conds.

tf2onnx needs an axis or a shape to be a constant where it is read, and does not look through a Switch.
"""

from dataclasses import dataclass

from grappler.graph.core import Edit, Graph
from grappler.rewrite.context import Context
from grappler.schema import dtypes
from grappler.targets.lowerings.outlining import MAX_COPIED_BYTES
from grappler_core.flags import FRAME_EDGE


@dataclass(frozen=True)
class BranchConstants:
    name: str = "lower_branch_constants"

    def run(self, graph: Graph, context: Context) -> Graph:
        if graph.has_any(FRAME_EDGE):  # a copy would lie outside the loop
            return graph
        edit = Edit(graph)
        switches = {node for node in graph.with_ops({"Switch"}) if _gates_small_constant(edit, node)}
        for switch in sorted(switches):
            constant = edit.kind(edit.input(switch, 0)[0])
            for reader, slot, port in edit.consumers(switch):
                # tf2onnx finds a branch by its tensors, so the reader must keep one.
                has_other_source = any(source not in switches for source, _ in graph.inputs(reader))
                if edit.op(reader) != "Merge" and edit.is_rewritable(reader) and has_other_source:
                    pivot, _ = edit.add_op("/pivot", "Identity", [(switch, port)], switch, T=edit.dtype((switch, port)))
                    edit.add_control(reader, pivot)
                    edit.set_input(reader, slot, (edit.add("/copy", constant, [], switch), 0))
                    context.trace.hits["copy_into_branch"] += 1
        return edit.commit()


def _gates_small_constant(edit: Edit, switch: int) -> bool:
    source, _ = tensor = edit.input(switch, 0)
    if not edit.is_rewritable(switch) or not edit.is_constant(source) or edit.dtype(tensor) not in dtypes.INTEGERS:
        return False
    return edit.catalog.encoded_size(edit.kind(source)) <= MAX_COPIED_BYTES
