"""Evaluates a loop's condition on the values that its variables start with."""

from collections.abc import Callable

from grappler.graph.core import Edit, Graph, Tensor
from grappler.ops.families import evaluate
from grappler.ops.traits import op_set
from grappler.schema.dtypes import Array

MAX_DEPTH = 8  # of the expression

_SCALAR_OPS = op_set("""Less LessEqual Greater GreaterEqual Equal NotEqual LogicalAnd LogicalOr LogicalNot
    Add AddV2 Sub Mul Minimum Maximum Cast Squeeze""")


def fails_at_once(graph: Graph | Edit, condition: Tensor, start_value: Callable[[int], Array | None]) -> bool:
    """`start_value` is asked about each node that is no constant and no scalar arithmetic."""

    def value_of(tensor: Tensor, depth: int) -> Array | None:
        node, port = tensor
        kind, inputs = graph.kind(node), graph.inputs(node)
        if port or depth > MAX_DEPTH or graph.is_fed(node) or kind.n_inputs != len(inputs):
            return None
        if kind.op == "Identity":
            return value_of(inputs[0], depth + 1)
        if kind.op not in _SCALAR_OPS:
            return kind.value if kind.op == "Const" else start_value(node)
        operands = []
        for source in inputs:
            if (operand := value_of(source, depth + 1)) is None or operand.size != 1:
                return None
            operands.append(operand)
        outputs = evaluate(kind.op, kind.attrs, operands)
        return outputs[0] if outputs else None

    result = value_of(condition, 0)
    # To a While, any vector that is not empty is true.
    return result is not None and result.shape == () and result.dtype == bool and not result
