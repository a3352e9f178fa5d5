"""Weights in the order in which a product reads them. With them transposed, its kernel is several times slower."""

from grappler.graph.core import Graph
from grappler.ops.groups import PRODUCTS
from grappler.rewrite.context import Context
from grappler.rewrite.language import Decline, op
from grappler.rewrite.rule_set import Answer
from grappler.rewrite.views import Node, Tensor, is_private
from grappler.targets.serving.layers.table import RULES, WIDE_FLOATS
from grappler_core import ordering, queries

MIN_TRANSPOSED_WEIGHTS = 1 << 12
MAX_BYTES_STORED_TWICE = 128 << 20  # of one tensor

_FLAGS = {"MatMul": "transpose_b", "BatchMatMul": "adj_y", "BatchMatMulV2": "adj_y"}


def _has_many_weights(tensor: Tensor) -> bool:
    value = tensor.value
    return value is not None and value.size >= MIN_TRANSPOSED_WEIGHTS and tensor.dtype in WIDE_FLOATS


def _transposes(node: Node, weights: Tensor) -> bool:
    is_product = node.op in _FLAGS and node.attrs[_FLAGS[node.op]] and node.inputs[0] != weights
    return is_product or node.op == "Transpose"


def store_weights_transposed(node: Node) -> Answer:
    """Constant folding then computes the Transpose."""
    (x, weights), flag = node.inputs, _FLAGS[node.op]
    if not node.attrs[flag] or not _has_many_weights(weights) or (rank := len(weights.shape or ())) < 2:
        return None
    if not all(_transposes(reader, weights) for reader in weights.consumers):
        return Decline("its weights are also read as they are")
    other_flag = "transpose_a" if node.op == "MatMul" else "adj_x"
    stored = op.Transpose(weights, [*range(rank - 2), rank - 1, rank - 2])
    return getattr(op, node.op)(x, stored, **{other_flag: node.attrs[other_flag]})


def multiply_tied_weights_from_the_left(node: Node) -> Answer:
    """x @ w.T => (w @ x.T).T, for an output layer that is also the embedding. It needs no second copy of that."""
    x, weights = node.inputs
    if not node.attrs["transpose_b"] or not _has_many_weights(weights) or x.value is not None:
        return None
    if all(_transposes(reader, weights) for reader in weights.consumers):
        return None
    return op.Transpose(op.MatMul(weights, x, transpose_b=not node.attrs["transpose_a"]), [1, 0])


@RULES.visit(op.Einsum, reading=[op.Const], priority=-1)
def store_einsum_weights_in_order(node: Node) -> Answer:
    """Einsum transposes them on each run, unless shared axes come first, then summed ones, then their own."""
    equation = node.attrs["equation"].replace(b" ", b"")
    if len(node.inputs) != 2 or not _has_many_weights(weights := node.inputs[1]) or not is_private(weights):
        return None
    left, right, result = equation.replace(b"->", b",").split(b",")
    if not right.isalpha() or len(set(right)) != len(weights.shape or ()) or len(set(right)) < len(right):
        return None
    wanted = bytes(
        sorted(right, key=lambda label: (label not in left, label not in result, (left + right).index(label)))
    )
    if wanted == right:
        return None
    stored = op.Transpose(weights, [right.index(label) for label in wanted])
    return op.Einsum([node.inputs[0], stored], equation=b"%s,%s->%s" % (left, wanted, result))


class StoreTiedWeightsTwice:
    """Computes the Transpose of a constant that others read too, which is more than constant folding may add.

    TensorFlow would do so as it loads the graph, but cannot once the weights are in a checkpoint.
    """

    name = "store_tied_weights_twice"

    def run(self, graph: Graph, context: Context) -> Graph:
        if not (candidates := queries.matching(graph, {"Transpose": frozenset({"Const"})})):
            return graph
        edit = context.edit(graph)
        for node in filter(edit.is_rewritable, candidates):
            weights, axes = map(edit.constant, edit.inputs(node))
            if weights is None or axes is None or sorted(axes.ravel()) != list(range(weights.ndim)):
                continue
            is_multiplied = any(edit.op(reader) in PRODUCTS for reader, _, _ in edit.consumers(node))
            if is_multiplied and weights.nbytes <= MAX_BYTES_STORED_TWICE:
                ordering.make_constant(edit, node, {0: edit.catalog.constant(weights.transpose(axes.ravel()))})
                context.trace.hits[self.name] += 1
                context.trace.changed(edit, node, "is folded into a second copy of its weights")
        return edit.commit()
