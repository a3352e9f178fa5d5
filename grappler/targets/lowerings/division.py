"""Division of integers, spelled with Div, which rounds towards zero in every runtime."""

from grappler.functions.traversal import post_order
from grappler.ops.traits import op_set
from grappler.rewrite.language import Decline, op
from grappler.rewrite.rule_set import Answer
from grappler.rewrite.views import Node
from grappler.schema import dtypes
from grappler.targets.lowerings.spellings import Spellings

DIVISION = Spellings()

_SIGNED = (dtypes.INT32, dtypes.INT64)
_NEVER_NEGATIVE = op_set("Shape ShapeN Size Rank ArgMax ArgMin")
# The result is not negative unless the first input is, or unless some input is.
_PICKS = op_set("Identity StridedSlice Slice GatherV2 Unpack Reshape Squeeze ExpandDims Prod Sum")
_COMBINES = op_set("Add AddV2 Mul FloorDiv FloorMod Maximum Minimum Pack")


@DIVISION.of("TruncateDiv TruncateMod Mod")
def _truncated(node: Node) -> Answer:
    if node.attrs["T"] not in _SIGNED:
        return Decline("its numbers are no int32 or int64")
    x, y = node.inputs
    return op.Div(x, y) if node.op == "TruncateDiv" else x - op.Div(x, y) * y


@DIVISION.of("FloorDiv FloorMod")
def _floored(node: Node) -> Answer:
    if node.attrs["T"] not in _SIGNED or not _may_be_negative(node):
        return None
    x, y = node.inputs
    quotient = op.Div(x, y)
    rest = x - quotient * y
    went_up = op.Maximum(-(op.Sign(rest) * op.Sign(y)), 0)  # 1 or 0
    return quotient - went_up if node.op == "FloorDiv" else rest + went_up * y


def _may_be_negative(division: Node) -> bool:
    """Whether an operand may be. Most are sizes, and their arithmetic is better left as converters know it."""

    def operands(node: Node) -> list[Node]:
        return [tensor.node for tensor in node.inputs[: None if node.op in _COMBINES else node.op in _PICKS]]

    def is_safe(node: Node) -> bool:
        if node.op in _NEVER_NEGATIVE | _PICKS | _COMBINES:
            return True
        return (value := node.outputs[0].value) is not None and bool((value >= 0).all())

    return not all(map(is_safe, post_order([division], operands)))
