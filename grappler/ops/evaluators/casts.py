"""Conversions between dtypes."""

from typing import Any

import numpy as np

from grappler.ops.evaluators.table import NUMBERS, evaluator, require
from grappler.ops.facts import Attrs
from grappler.schema.dtypes import BFLOAT16, BOOL, COMPLEXES, FLOATS, HALF, INTEGERS, Array, from_numpy, to_numpy


def _numpy_type(dtype: int) -> np.dtype[Any]:
    numpy_type = to_numpy(dtype)
    if numpy_type is None or numpy_type.kind == "O":
        raise ValueError("not a type that we compute in")
    return numpy_type


@evaluator("Cast", NUMBERS | {BOOL}, computes=True)
def cast(attrs: Attrs, x: Array) -> Array:
    source, target = from_numpy(x.dtype), attrs["DstT"]
    numpy_type = _numpy_type(target)
    if source == target:
        return x
    require(source not in COMPLEXES or target in COMPLEXES)
    if target in FLOATS or target in COMPLEXES:
        # Truncate clears low bits before rounding for some pairs of dtypes, and is ignored for others.
        require(not attrs["Truncate"] or numpy_type.itemsize > x.itemsize * (2 if target in COMPLEXES else 1))
    if source in (HALF, BFLOAT16) or target in (HALF, BFLOAT16):
        x = x.astype(np.float32)  # TensorFlow goes this way too, so a double is rounded twice
    if source in FLOATS and target in INTEGERS and x.size:
        limits = np.iinfo(numpy_type)
        require(limits.min - 1 < x.min().item() and x.max().item() < limits.max + 1)  # NaN fails too
    return x.astype(numpy_type)


@evaluator("Bitcast", NUMBERS)
def bitcast(attrs: Attrs, x: Array) -> Array:
    require(attrs["type"] in NUMBERS)
    target = _numpy_type(attrs["type"])
    shape = x.shape
    if x.itemsize > target.itemsize:
        shape += (x.itemsize // target.itemsize,)
    elif x.itemsize < target.itemsize:
        require(shape[-1] * x.itemsize == target.itemsize)
        shape = shape[:-1]
    return np.ascontiguousarray(x).reshape(-1).view(target).reshape(shape)
