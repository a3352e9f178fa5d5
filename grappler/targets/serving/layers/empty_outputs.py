"""Rewrites the convolutions that have left XLA, so that an empty result keeps its shape.

Where its result would be empty, oneDNN's convolution gives a tensor of its input's shape, with whatever was in memory.
"""

from collections.abc import Callable
from functools import partial

import numpy as np

from grappler.ops.facts import Attrs
from grappler.rewrite.expressions import Expression
from grappler.rewrite.language import RuleSet, op
from grappler.rewrite.rule_set import Answer
from grappler.rewrite.views import Node
from grappler.targets.lowerings.convolutions import make_depthwise, split_groups

RULES = RuleSet("inlined_convolutions")


def _cut_to_size(rewrite: Callable[[Node], Answer], node: Node) -> Answer:
    """Neither the slice nor the Reshape copies a result that has the right shape."""
    if not isinstance(result := rewrite(node), Expression):
        return result
    (image, weights), declared, strides = node.inputs, node.outputs[0].shape, node.attrs["strides"]
    if image.shape is None or weights.shape is None or declared is None or None in weights.shape:
        return None
    height, width, _, n_outputs = (size or 0 for size in weights.shape)
    growth = [0, _margin(node.attrs, 1, height), _margin(node.attrs, 2, width), n_outputs - (image.shape[3] or 0)]
    if all(declared) or (not any(growth) and set(strides) == {1}):  # never empty, or of its input's shape anyway
        return result
    # No shape analysis sees through the Relu. One that did would find nothing to cut, and drop all this.
    sizes = op.Relu(op.Div(op.Shape(image) + growth, list(strides)))
    if 0 in declared:
        return op.Fill(sizes, np.float32(0))
    cut = op.Reshape(op.StridedSlice(result, [0] * 4, sizes, [1] * 4), sizes)
    return op.EnsureShape(cut, shape=declared)


def _margin(attrs: Attrs, axis: int, window: int) -> int:
    """The result's size along that axis is the input's plus this, divided by the stride."""
    stride: int = attrs["strides"][axis]
    if attrs["padding"] == b"SAME":
        return stride - 1
    padding: int = sum(attrs["explicit_paddings"][2 * axis : 2 * axis + 2])
    return padding + stride - int((window - 1) * attrs["dilations"][axis] + 1)


for rewrite in (make_depthwise, split_groups):
    RULES.visit(op.Conv2D, name=rewrite.__name__)(partial(_cut_to_size, rewrite))
