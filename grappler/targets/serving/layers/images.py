"""Arithmetic on the colors of an image, as in the normalization that it gets first."""

from functools import partial

import numpy as np

from grappler.rewrite.expressions import Op
from grappler.rewrite.language import RESULT, constants, dtype, op, rank, same_shape
from grappler.rewrite.replacements import MAX_GROWTH_BYTES
from grappler.rewrite.rule_set import Answer
from grappler.rewrite.values import PlainShape
from grappler.schema.dtypes import FLOAT, Array
from grappler.targets.serving.layers.table import RULES, x

MAX_COLORS = 4
MIN_PIXELS = 1024

(colors,) = constants("colors")


def _by_lines(function: Op, colors: Array, x_shape: PlainShape) -> Answer:
    """A broadcast over so few numbers is several times slower than one over many pixels at a time."""
    _, height, width, n_colors = x_shape or ()
    if not (height and width and n_colors) or not 1 < n_colors <= MAX_COLORS or height * width < MIN_PIXELS:
        return None
    if colors.shape != (*[1] * (colors.ndim - 1), n_colors):
        return None
    n_pixels = max(n for n in range(1, MAX_GROWTH_BYTES // colors.nbytes) if height * width % n == 0)
    if n_pixels == 1:
        return None
    lines = function(op.Reshape(x, [-1, n_pixels * n_colors]), np.tile(colors.ravel(), n_pixels))
    return op.Reshape(lines, [-1, height, width, n_colors])


for function in (op.Add, op.AddV2, op.Sub, op.Mul, op.RealDiv):
    is_image = dtype(x, FLOAT) & rank(x, 4) & same_shape(x, RESULT)
    RULES.rule(function(x, colors), name="broadcast_colors_by_lines", where=is_image)(partial(_by_lines, function))
