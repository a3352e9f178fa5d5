"""The few ops that selecting rows adds to a graph."""

from collections.abc import Sequence

import numpy as np

from grappler.graph.core import Edit, Tensor
from grappler.ops.slicing import Index, spell_index
from grappler.schema import dtypes
from grappler_core import ordering

WHOLE = slice(None)


class Writer:
    """New nodes are named after `beside`, and are on its device and in its loop."""

    def __init__(self, edit: Edit, beside: int) -> None:
        self._edit, self._beside = edit, beside

    def _add(self, op: str, *inputs: Tensor, **attrs: object) -> Tensor:
        return self._edit.add_op(f"/{op}", op, list(inputs), self._beside, **attrs)

    def constant(self, values: int | Sequence[int], dtype: int = dtypes.INT64) -> Tensor:
        return ordering.add_constant(self._edit, "/constant", np.array(values, dtypes.to_numpy(dtype)), self._beside)

    def subscript(self, x: Tensor, index: Index) -> Tensor:
        if all(entry == WHOLE for entry in index):
            return x
        bounds, masks = spell_index(index)
        is_wide = any(abs(bound) >= 2**31 for row in bounds for bound in row)
        dtype = dtypes.INT64 if is_wide else dtypes.INT32
        constants = [self.constant(row, dtype) for row in bounds]
        return self._add("StridedSlice", x, *constants, T=self._edit.dtype(x), Index=dtype, **masks)

    def gather(self, x: Tensor, indices: Tensor, axis: int) -> Tensor:
        types = {"Tparams": self._edit.dtype(x), "Tindices": self._edit.dtype(indices), "Taxis": dtypes.INT32}
        return self._add("GatherV2", x, indices, self.constant(axis, dtypes.INT32), **types)

    def squeeze(self, x: Tensor, axis: int) -> Tensor:
        return self._add("Squeeze", x, T=self._edit.dtype(x), squeeze_dims=(axis,))

    def reshape(self, x: Tensor, sizes: Tensor) -> Tensor:
        return self._add("Reshape", x, sizes, T=self._edit.dtype(x), Tshape=self._edit.dtype(sizes))

    def clip(self, x: Tensor, low: int, high: int) -> Tensor:
        dtype = self._edit.dtype(x)
        raised = self._add("Maximum", x, self.constant(low, dtype), T=dtype)
        return self._add("Minimum", raised, self.constant(high, dtype), T=dtype)

    def shape(self, x: Tensor, dtype: int) -> Tensor:
        return self._add("Shape", x, T=self._edit.dtype(x), out_type=dtype)

    def size(self, x: Tensor, axis: int, dtype: int) -> Tensor:
        """As a vector of one."""
        return self.subscript(self.shape(x, dtype), (slice(axis, axis + 1),))

    def with_size(self, sizes: Tensor, axis: int, size: Tensor) -> Tensor:
        before, after = self.subscript(sizes, (slice(axis),)), self.subscript(sizes, (slice(axis + 1, None),))
        return self._add("ConcatV2", before, size, after, self.constant(0, dtypes.INT32), N=3, T=self._edit.dtype(size))
