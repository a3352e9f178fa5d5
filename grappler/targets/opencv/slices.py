"""Every way of cutting a tensor, as Slice. Of a StridedSlice, OpenCV ignores most masks and refuses the strides."""

from grappler.ops.facts import NotModelled
from grappler.ops.slicing import python_index
from grappler.rewrite.expressions import Expression
from grappler.rewrite.language import Decline, RuleSet, op
from grappler.rewrite.rule_set import Answer
from grappler.rewrite.runner import RulePass
from grappler.rewrite.views import Node
from grappler.targets.opencv.layers import OPEN_SHAPE, constant_sizes

RULES = RuleSet("opencv_slices")
PASS = RulePass(RULES)


@RULES.visit(op.StridedSlice)
def slice_plainly(node: Node) -> Answer:
    x, *bounds = node.inputs
    begin, end, strides = (bound.value for bound in bounds)
    if x.dtype != "float32" or x.shape is None or begin is None or end is None or strides is None:
        return None
    try:
        index = python_index(node.attrs, len(x.shape), begin, end, strides)
    except NotModelled:
        return None
    spans = [_span(entry, size) for entry, size in zip([e for e in index if e is not None], x.shape, strict=True)]
    if not all(spans):
        return Decline("it counts from an unknown size (see --shape), goes backwards, or takes nothing")
    starts, lengths, steps = map(list, zip(*spans, strict=True)) if spans else ([], [], [])
    cut: Expression = op.Slice(x, starts, lengths) if spans else x
    if set(steps) - {1}:
        if len(steps) != 4 or steps[0] != 1 or steps[3] != 1:
            return Decline("it skips along another axis than an image's height or width")
        cut = op.MaxPool(cut, ksize=(1, 1, 1, 1), strides=steps, padding="VALID")
    if all(isinstance(entry, slice) for entry in index):
        return cut
    return op.Reshape(cut, target) if (target := constant_sizes(node.outputs[0].shape)) else OPEN_SHAPE


def _span(entry: int | slice, size: int | None) -> tuple[int, ...]:
    """Its start, its length or -1 for the rest, and its step. Empty if a Slice cannot say it."""
    if entry == slice(None):
        return 0, -1, 1
    if size is None or (isinstance(entry, int) and not -size <= entry < size):
        return ()
    taken = range(size)[entry] if isinstance(entry, slice) else range(entry % size, entry % size + 1)
    return (taken[0], taken[-1] + 1 - taken[0], taken.step) if taken and taken.step > 0 else ()


@RULES.visit(op.SplitV)
def slice_each_part(node: Node) -> Answer:
    shape, axis = node.inputs[0].shape, node.inputs[2].value
    if not shape or axis is None or axis.size != 1 or not -len(shape) <= axis.item() < len(shape):
        return None
    parts, start, place = [], 0, axis.item() % len(shape)
    for part in node.outputs:
        if not (length := part.shape and part.shape[place]):
            return OPEN_SHAPE
        starts, lengths = [0] * len(shape), [-1] * len(shape)
        starts[place], lengths[place], start = start, length, start + length
        parts.append(op.Slice(node.inputs[0], starts, lengths))
    return parts
