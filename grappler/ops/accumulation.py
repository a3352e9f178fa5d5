"""When the order in which a kernel adds or multiplies many numbers moves only the last bits, or not even those."""

import numpy as np

from grappler.ops.operands import WIDE_FLOATS, is_integral, is_negative_zero, require
from grappler.schema.dtypes import INTEGERS, Array, from_numpy

# Some kernels accumulate half and bfloat16 in float32 and others round after each step, which can lose every digit.
ACCUMULATED = INTEGERS | WIDE_FLOATS

Axes = int | tuple[int, ...]


def require_safe_sum(x: Array, axes: Axes) -> None:
    """No partial sum overflows, in any order. Integers wrap to the same result in every order."""
    require(is_integral(x) or np.isfinite(np.abs(x).sum(axes)).all())


def require_safe_product(x: Array, axes: Axes) -> None:
    """No partial product overflows or underflows, in any order."""
    if not is_integral(x):
        magnitudes = np.abs(x)
        largest, smallest = np.maximum(magnitudes, 1).prod(axes), np.minimum(magnitudes, 1).prod(axes, where=x != 0)
        require(np.isfinite(largest).all() and (smallest >= np.finfo(x.dtype).smallest_normal).all())


def add_up(x: Array, axes: Axes) -> Array:
    require_safe_sum(x, axes)
    if is_integral(x):
        return x.sum(axes, x.dtype)
    # Negative zeros add up to -0 or to 0, depending on whether the kernel starts from the first of them.
    require(not x.size or not is_negative_zero(x).all(axes).any())
    return x.sum(axes, np.float64, initial=0).astype(x.dtype)  # numpy's float32 error can grow with the length


def never_rounds(largest: float, *operands: Array) -> bool:
    """Whether sums and products of these floats are integers that their dtype holds, if none exceeds `largest`."""
    if from_numpy(operands[0].dtype) not in WIDE_FLOATS:
        return False
    return bool(largest <= 2.0 ** np.finfo(operands[0].dtype).nmant and all((x == np.rint(x)).all() for x in operands))


def sums_exactly(x: Array, *axes: Array) -> bool:
    """In any order, and along any axes."""
    return x.size <= 2 or never_rounds(np.abs(x).sum(dtype=np.float64), x)


def multiplies_exactly(x: Array, *axes: Array) -> bool:
    return x.size <= 2 or never_rounds(np.maximum(np.abs(x), 1).prod(dtype=np.float64), x)
