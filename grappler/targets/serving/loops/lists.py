"""What Keras computes around a loop, and a server does not need."""

from grappler.rewrite.language import RuleSet, op, same_shape, tensors
from grappler.rewrite.rule_set import Answer
from grappler.rewrite.views import Node

RULES = RuleSet("serving_lists")
MAX_NODES_SEARCHED = 64

x, y, z = tensors("x y z")
RULES.add("cancel_list_of_rows", op.TensorListStack(op.TensorListFromTensor(x, y), z), x)


@RULES.visit(op.ZerosLike)
def reuse_zeros(node: Node) -> Answer:
    """With a mask, Keras runs the cell once before the loop, just for the shape. Its first state has that too."""
    pending = node.inputs
    for tensor in pending:  # which grows
        if len(pending) > MAX_NODES_SEARCHED:
            return None
        if tensor.dtype != node.outputs[0].dtype or not same_shape(tensor, node.outputs[0]):
            continue
        if tensor.node.op == "Fill":
            element = tensor.node.inputs[1].value
            return tensor if element is not None and not any(element.tobytes()) else None
        pending += [other for other in tensor.node.inputs if other not in pending]
    return None
