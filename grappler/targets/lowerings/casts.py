"""Ops that converters take for some dtypes only."""

from grappler.rewrite.expressions import Op
from grappler.rewrite.language import RuleSet, op
from grappler.rewrite.rule_set import Answer
from grappler.rewrite.runner import RulePass
from grappler.rewrite.views import Node
from grappler.schema import dtypes

_RULES = RuleSet("lower_dtypes")
CASTS = RulePass(_RULES)


@_RULES.visit(op.ResizeBilinear, op.ResizeBicubic, op.ResizeArea)
def resize_floats(node: Node) -> Answer:
    """TensorFlow makes floats of the pixels itself. tf2onnx would resize them as integers."""
    if node.attrs["T"] not in dtypes.INTEGERS:
        return None
    images, size = node.inputs
    attrs = {name: value for name, value in node.attrs.items() if name != "T"}
    return Op((node.op,))(op.Cast(images, DstT="float32"), size, **attrs)
