"""What TensorFlow would have folded as it loaded a constant, the init op computes once from the variable."""

import heapq
import math

from grappler.deploy.initializers import init_op_names
from grappler.deploy.saver import declare_variable
from grappler.deploy.storing.variables import add_variable
from grappler.functions.calls import USES_FUNCTION
from grappler.graph.core import Edit, Tensor
from grappler.program.program import Program
from grappler.program.resources import find_nodes
from grappler.schema import dtypes
from grappler_core.flags import FRAME_EDGE
from grappler_core.prune import close_fanin


def compute_once(edit: Edit, program: Program, weights: list[int]) -> None:
    """Before the constants `weights` become variables."""
    shapes = _derived_from(edit, weights)
    # The model's own init ops run in no order with ours, so they go on computing what they need.
    runs_at_start = close_fanin(edit.graph, roots=find_nodes(edit.graph, init_op_names(program.meta_graph)))
    for node, shape in shapes.items():
        readers = [
            (user, slot) for user, slot, _ in edit.consumers(node) if not (user in shapes or runs_at_start[user])
        ]
        if readers:
            variable, dtype = add_variable(edit, program, node, shape), edit.dtype((node, 0))
            read = edit.add_op("/read", "ReadVariableOp", [(variable, 0)], variable, dtype=dtype)
            for user, slot in readers:
                edit.set_input(user, slot, read)
            assignment = edit.add_op("/assign", "AssignVariableOp", [(variable, 0), (node, 0)], variable, dtype=dtype)
            declare_variable(edit, program.meta_graph, "local_variables", variable, read[0], assignment[0])


def _derived_from(edit: Edit, weights: list[int]) -> dict[int, tuple[int, ...]]:
    """The nodes after the weights that need nothing but constants, with their shapes."""
    shapes: dict[int, tuple[int, ...]] = {}
    pending = sorted({consumer for node in weights for consumer, _, _ in edit.consumers(node)})
    seen = set(pending)
    while pending:
        node = heapq.heappop(pending)
        producers = [producer for producer, _ in edit.inputs(node)]
        if all(p in shapes or (edit.is_constant(p) and not edit.controls(p)) for p in producers) and (
            (shape := _shape_if_worth_keeping(edit, node)) is not None
        ):
            shapes[node] = shape
            for consumer in {consumer for consumer, _, _ in edit.consumers(node)} - seen:
                seen.add(consumer)
                heapq.heappush(pending, consumer)
    return shapes


def _shape_if_worth_keeping(edit: Edit, node: int) -> tuple[int, ...] | None:
    """Of a plain computation whose result has no more elements than its inputs."""
    is_plain = edit.is_rewritable(node) and edit.is_pure(node) and not edit.has(node, USES_FUNCTION | FRAME_EDGE)
    types = edit.kind(node).output_types
    if not is_plain or edit.controls(node) or len(types) != 1 or types[0] not in dtypes.FLOATS:
        return None
    shape, *input_shapes = [_known_shape(edit, tensor) for tensor in [(node, 0), *edit.inputs(node)]]
    n_read = sum(math.prod(known) for known in input_shapes if known is not None)
    return shape if shape is not None and math.prod(shape) <= n_read else None


def _known_shape(edit: Edit, tensor: Tensor) -> tuple[int, ...] | None:
    shape = edit.shape(tensor)
    return shape if shape is not None and all(isinstance(size, int) for size in shape) else None
