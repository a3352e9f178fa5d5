"""A running model's variables, of either kind: setting them, reading them, and making up their values."""

import math
import re
import zlib
from typing import Any

import numpy as np

from grappler.graph.attributes import shape_of_proto
from grappler.ops.facts import Shape
from grappler.schema import dtypes
from grappler.schema.dtypes import Array
from grappler.verification.runtime import import_tensorflow

_NEVER_NEGATIVE = re.compile(r"variance|adam|rms|adagrad|adadelta|ftrl|accum", re.IGNORECASE)


class Variable:
    """Adds the ops that set and read the variable of this `tf.Operation` to the default graph."""

    def __init__(self, operation: Any) -> None:
        tf, handle = import_tensorflow(), operation.outputs[0]
        dtype = operation.get_attr("dtype")
        self.dtype: int = dtype.as_datatype_enum
        self.shape = shape_of_proto(operation.get_attr("shape"))
        self.new_value = tf.compat.v1.placeholder(dtype)
        if operation.type == "VarHandleOp":
            self.assign = tf.raw_ops.AssignVariableOp(resource=handle, value=self.new_value)
            self.is_initialized = tf.raw_ops.VarIsInitializedOp(resource=handle)
            self.value = tf.raw_ops.ReadVariableOp(resource=handle, dtype=dtype)
        else:
            self.assign = tf.raw_ops.Assign(ref=handle, value=self.new_value, validate_shape=False).op
            self.is_initialized = tf.raw_ops.IsVariableInitialized(ref=handle)
            self.value = handle


def seeded_value(name: str, dtype: int, shape: Shape) -> Array | None:
    """It depends on the name alone, and is scaled so that deep networks neither overflow nor fade."""
    numpy_type, rng = dtypes.to_numpy(dtype), np.random.default_rng(zlib.crc32(name.encode()))
    sizes = [size for size in shape or () if isinstance(size, int)]
    if numpy_type is None or shape is None or len(sizes) < len(shape):
        return None
    if dtype == dtypes.STRING:
        return np.full(sizes, name.encode(), object)
    if dtype not in dtypes.FLOATS | dtypes.COMPLEXES:
        return rng.integers(0, 2, sizes).astype(numpy_type)
    if len(sizes) < 2 or _NEVER_NEGATIVE.search(name):
        return rng.uniform(0.25, 1, sizes).astype(numpy_type)
    return (rng.standard_normal(sizes, np.float32) / math.sqrt(max(math.prod(sizes[:-1]), 1))).astype(numpy_type)
