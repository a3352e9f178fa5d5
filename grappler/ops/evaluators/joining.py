"""Ops that join several tensors into one."""

import numpy as np

from grappler.ops.evaluators.operands import integer, require_alike, require_in_range, require_same_dtype
from grappler.ops.evaluators.table import evaluator, require
from grappler.ops.facts import Attrs
from grappler.schema.dtypes import Array


@evaluator("Pack")
def pack(attrs: Attrs, *parts: Array) -> Array:
    require_alike(*parts)
    return np.stack(parts, attrs["axis"])


@evaluator("Concat", operand=1)
def concat(attrs: Attrs, axis: Array, *parts: Array) -> Array:
    require_same_dtype(*parts)
    return np.concatenate(parts, integer(axis))


@evaluator("ConcatV2")
def concat_v2(attrs: Attrs, *inputs: Array) -> Array:
    return concat(attrs, inputs[-1], *inputs[:-1])


@evaluator("DynamicStitch", operand=-1)
def dynamic_stitch(attrs: Attrs, *inputs: Array) -> Array:
    indices, data = inputs[: len(inputs) // 2], inputs[len(inputs) // 2 :]
    require_same_dtype(*data)
    row_shape = data[0].shape[indices[0].ndim :]
    require(all(part.shape == index.shape + row_shape for index, part in zip(indices, data, strict=True)))
    positions = np.concatenate([index.reshape(-1) for index in indices])
    rows = np.concatenate([part.reshape(index.size, *row_shape) for index, part in zip(indices, data, strict=True)])
    # The last row for a position wins. A position that gets none is left as uninitialized memory.
    filled, last = np.unique(positions[::-1], return_index=True)
    require_in_range(filled, len(filled))
    return rows[::-1][last]
