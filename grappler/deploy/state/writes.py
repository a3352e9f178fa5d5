"""What a write leaves in its variable, as a computation on values."""

import numpy as np

from grappler.graph.core import Edit, Tensor
from grappler.schema import dtypes
from grappler_core import ordering

_WAYS = ("Update", "Add", "Sub", "Min", "Max")
_WHOLE = {"Assign": "Identity", "AssignAdd": "Add", "AssignSub": "Sub"}
_WHOLE |= {f"{op}VariableOp": pure for op, pure in _WHOLE.items()}
_BY_ROW = {f"{prefix}Scatter{way}": f"TensorScatter{way}" for prefix in ("", "Resource") for way in _WAYS}
_BY_INDEX = {f"{prefix}ScatterNd{way}": f"TensorScatter{way}" for prefix in ("", "Resource") for way in _WAYS}
_BY_SLICE = dict.fromkeys(("StridedSliceAssign", "ResourceStridedSliceAssign"), "TensorStridedSliceUpdate")

WRITES = _WHOLE | _BY_ROW | _BY_INDEX | _BY_SLICE


def make_pure(edit: Edit, node: int, before: Tensor) -> None:
    """The node gives the variable's next value instead of storing it."""
    catalog, op, dtype = edit.catalog, edit.op(node), edit.dtype(before)
    pure, operands = WRITES[op], edit.inputs(node)[1:]
    if pure == "Identity":  # only the handle may tie it to its branch
        edit.add_control(node, edit.add_op("/before", "Identity", [before], node, T=dtype)[0])
        edit.rewrite(node, catalog.kind(pure, T=dtype), operands)
    elif op in _WHOLE:
        edit.rewrite(node, catalog.kind(pure, T=dtype), [before, *operands])
    elif op in _BY_SLICE:
        edit.rewrite(node, catalog.modified(edit.kind(node), pure), [before, *operands])
    else:
        kind = catalog.kind(pure, T=dtype, Tindices=edit.attrs(node)["Tindices"])
        edit.rewrite(node, kind, [before, *(_by_index(edit, node, before) if op in _BY_ROW else operands)])


def _by_index(edit: Edit, node: int, before: Tensor) -> list[Tensor]:
    """The operands of a write to whole rows, which may be one scalar for all of them."""
    (_, rows, updates), dtype, index_type = edit.inputs(node), edit.dtype(before), edit.attrs(node)["Tindices"]
    last = ordering.add_constant(edit, "/last", np.array(-1, np.int32), node)
    indices = edit.add_op("/indices", "ExpandDims", [rows, last], node, T=index_type, Tdim=dtypes.INT32)
    old = edit.add_op("/old", "GatherNd", [before, indices], node, Tparams=dtype, Tindices=index_type)
    shape = edit.add_op("/shape", "Shape", [old], node, T=dtype)
    return [indices, edit.add_op("/updates", "BroadcastTo", [updates, shape], node, T=dtype)]
