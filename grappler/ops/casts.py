"""Conversions between dtypes."""

from typing import Any

import numpy as np

from grappler.ops.dims import chain
from grappler.ops.elements import fitted, holding
from grappler.ops.facts import TRACKED_TYPES, UNKNOWN, Attrs, Dim, Fact, NotModelled
from grappler.ops.operands import NUMBERS, require
from grappler.ops.table import evaluator, shape_rule
from grappler.schema.dtypes import (
    BFLOAT16,
    BOOL,
    COMPLEXES,
    FLOATS,
    HALF,
    INT32,
    INT64,
    INTEGERS,
    Array,
    from_numpy,
    to_numpy,
)


def _numpy_type(dtype: int) -> np.dtype[Any]:
    numpy_type = to_numpy(dtype)
    if numpy_type is None or numpy_type.kind == "O":
        raise NotModelled("not a type that we compute in")
    return numpy_type


@shape_rule("Cast")
def cast(attrs: Attrs, x: Fact) -> Fact:
    source, target = attrs["SrcT"], attrs["DstT"]
    if x.elements is None or target not in TRACKED_TYPES:
        return Fact(x.shape)
    keeps_symbols = target == INT64 or source == target == INT32  # a size need not fit 32 bits

    def convert(value: Dim) -> Dim:
        if not isinstance(value, int):
            return value if keeps_symbols else None
        return bool(value) if target == BOOL else fitted(int(value), target)

    return holding(x.shape, map(convert, x.elements))


@evaluator("Cast", NUMBERS | {BOOL}, computes=True)
def compute_cast(attrs: Attrs, x: Array) -> Array:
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


@shape_rule("Bitcast")
def bitcast(attrs: Attrs, x: Fact) -> Fact:
    source, target = to_numpy(attrs["T"]), to_numpy(attrs["type"])
    if x.shape is None or source is None or target is None:
        return UNKNOWN
    if source.itemsize > target.itemsize:
        return Fact(chain(x.shape, (source.itemsize // target.itemsize,)))
    return Fact(x.shape if source.itemsize == target.itemsize else x.shape[:-1])


@evaluator("Bitcast", NUMBERS)
def compute_bitcast(attrs: Attrs, x: Array) -> Array:
    require(attrs["type"] in NUMBERS)
    target = _numpy_type(attrs["type"])
    shape = x.shape
    if x.itemsize > target.itemsize:
        shape += (x.itemsize // target.itemsize,)
    elif x.itemsize < target.itemsize:
        require(shape[-1] * x.itemsize == target.itemsize)
        shape = shape[:-1]
    return np.ascontiguousarray(x).reshape(-1).view(target).reshape(shape)
