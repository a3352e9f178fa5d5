"""Makes tf2onnx write a true selection where the side that is not taken may be NaN or infinite.

It multiplies the sides by 0 and 1 and adds them, so `where(x > 0, log(x), 0)` gives NaN. It does not if the condition
comes from IsNan or IsInf.
"""

from itertools import islice

import numpy as np

from grappler.ops.groups import ELEMENTWISE
from grappler.ops.traits import op_set
from grappler.rewrite.expressions import Op
from grappler.rewrite.language import RuleSet, op
from grappler.rewrite.rule_set import Answer
from grappler.rewrite.runner import RulePass
from grappler.rewrite.views import Node
from grappler.schema import dtypes

MAX_SEARCHED_NODES = 64

_TESTS = op_set("IsNan IsInf")
_HAZARDS = _TESTS | op_set("IsFinite Div RealDiv Reciprocal Log Sqrt Rsqrt Pow Exp Acos Asin Acosh Atanh Sinh Cosh")
_PASSES_ON = ELEMENTWISE | op_set("Reshape ExpandDims Squeeze Transpose Tile BroadcastTo Fill Select Sum Mean Max Min")

_RULES = RuleSet("lower_selects")
SELECTS = RulePass(_RULES)


@_RULES.visit(op.Select, op.SelectV2)
def select_by_nan(node: Node) -> Answer:
    condition, *sides = node.inputs
    if node.attrs["T"] not in (dtypes.FLOAT, dtypes.DOUBLE) or condition.node.op in _TESTS or not _has_hazard(node):
        return None
    if node.op == "Select" and any(tensor.shape is None for tensor in node.inputs):  # tf2onnx would need their ranks
        return None
    return Op((node.op,))(op.IsNan(op.Sqrt(-op.Cast(condition, DstT="float32"))), *sides)


def _has_hazard(select: Node) -> bool:
    nodes = [tensor.node for tensor in select.inputs]
    for node in islice(nodes, MAX_SEARCHED_NODES):  # which grows
        value = node.outputs[0].value if node.op == "Const" else None
        if node.op in _HAZARDS or (value is not None and value.dtype.kind == "f" and not np.isfinite(value).all()):
            return True
        if node.op in _PASSES_ON:
            nodes += [tensor.node for tensor in node.inputs if tensor.node not in nodes]
    return False
