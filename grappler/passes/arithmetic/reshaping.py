"""Chains of ops that change a shape and move no element."""

import numpy as np

from grappler.ops.dims import same_shape
from grappler.ops.traits import op_set
from grappler.passes.arithmetic.operands import inner, integer
from grappler.passes.arithmetic.table import RULES
from grappler.rewrite.rules import Decline, Forward, Outcome, Replace, RuleEdit
from grappler.schema import dtypes
from grappler_core import ordering

_RESHAPES = op_set("Reshape Squeeze ExpandDims")


@RULES.rule("Reshape", after=_RESHAPES)
def skip_inner_reshape(edit: RuleEdit, node: int) -> Outcome:
    """Reshape(Reshape(x, _), shape) => Reshape(x, shape)."""
    first = inner(edit, node, 0, _RESHAPES)
    return None if first is None else Replace(edit.kind(node), [edit.input(first, 0), edit.input(node, 1)], [first])


@RULES.rule("Squeeze", "ExpandDims", after=["Squeeze", "ExpandDims"])
def cancel_squeeze_and_expansion(edit: RuleEdit, node: int) -> Outcome:
    """Squeeze(ExpandDims(x, axis), [axis]) => x, and the other way round, whatever the shape."""
    is_squeeze = edit.op(node) == "Squeeze"
    if (first := inner(edit, node, 0, {"ExpandDims" if is_squeeze else "Squeeze"})) is None:
        return None
    squeeze, expansion = (node, first) if is_squeeze else (first, node)
    if edit.attrs(squeeze)["squeeze_dims"] != (integer(edit, edit.input(expansion, 1)),):
        return None
    return Forward(edit.input(first, 0), [first])


@RULES.rule("Squeeze", "ExpandDims", after=_RESHAPES)
def reshape_once(edit: RuleEdit, node: int) -> Outcome:
    """Squeeze(Reshape(x, _)) => Reshape(x, its shape), or x if that is the shape of x."""
    if (first := inner(edit, node, 0, _RESHAPES)) is None:
        return None
    source, shape = edit.input(first, 0), edit.shape((node, 0))
    if same_shape(shape, edit.shape(source)):
        return Forward(source, [first])
    if shape is None or not edit.is_private(first):
        return None
    sizes = [size if isinstance(size, int) else -1 for size in shape]
    if sizes.count(-1) > 1 or not all(0 < abs(size) < 2**31 for size in sizes):
        return Decline("no constant describes its shape")
    target = ordering.add_constant(edit, "/shape", np.array(sizes, np.int32), first)
    return Replace(
        edit.catalog.kind("Reshape", T=edit.attrs(node)["T"], Tshape=dtypes.INT32), [source, target], [first]
    )
