"""The constants that folds read and write. A large result enters the catalog only if no later fold consumes it."""

from collections import OrderedDict

import numpy as np

from grappler.graph.catalog import Catalog
from grappler.graph.core import Edit, Tensor
from grappler.graph.kinds import Kind, KnownTensor
from grappler.graph.spill import MAX_RESIDENT_BYTES
from grappler.rewrite.replacements import MAX_GROWTH_BYTES
from grappler.schema import dtypes
from grappler.schema.dtypes import Array
from grappler_core import ordering
from grappler_core.constants import encode_head

UNLISTED = -1  # the id of a kind that the catalog lacks, since that never lets go of one


class Operands:
    """Until `settle`, the node of an unlisted kind is a Const without a value."""

    def __init__(self, edit: Edit, catalog: Catalog) -> None:
        self._edit, self._catalog = edit, catalog
        self._unlisted: OrderedDict[int, Kind] = OrderedDict()  # by node, the oldest first
        self._n_unlisted_bytes = 0

    def kind(self, node: int) -> Kind:
        return self._unlisted.get(node) or self._edit.kind(node)

    def value(self, tensor: Tensor) -> Array | None:
        """Like `Edit.constant`."""
        return self.kind(tensor[0]).value if tensor[0] in self._unlisted else self._edit.constant(tensor)

    def encoded_size(self, kind: Kind) -> int:
        if kind.id != UNLISTED:
            return self._catalog.encoded_size(kind)
        value = _value_of(kind)
        return len(encode_head(kind.attrs["dtype"], value.shape, value.nbytes)) + value.nbytes

    def constant(self, array: Array) -> Kind:
        if array.nbytes <= MAX_GROWTH_BYTES or array.dtype == object:
            return self._catalog.constant(array)
        dtype = dtypes.from_numpy(array.dtype)
        attrs = {"dtype": dtype, "value": KnownTensor(dtype, array.shape)}
        kind = Kind(UNLISTED, "Const", self._catalog.signature("Const"), attrs)
        kind.value = np.ascontiguousarray(array)  # as a listed one is: the order of a sum may depend on it
        return kind

    def replace(self, node: int, outputs: list[Kind]) -> bool:
        """The node's outputs equal these. Returns whether that changes anything."""
        edit = self._edit
        producers = [producer for producer, _ in edit.inputs(node)] if self._unlisted else []
        is_unlisted = len(outputs) == 1 and outputs[0].id == UNLISTED
        kinds = [self._catalog.kind("Const")] if is_unlisted else map(self._listed, outputs)
        if not ordering.make_constant(edit, node, dict(enumerate(kinds))):
            return False
        edit.sweep()
        for producer in producers:
            if producer in self._unlisted and edit.is_dropped(producer):
                self._take(producer)
        if is_unlisted:
            while self._catalog.spill is not None and self._n_unlisted_bytes > MAX_RESIDENT_BYTES:
                self._settle_oldest()
            self._unlisted[node] = outputs[0]
            self._n_unlisted_bytes += _value_of(outputs[0]).nbytes
        return True

    def settle(self) -> None:
        while self._unlisted:
            self._settle_oldest()

    def _settle_oldest(self) -> None:
        kind = self._take(node := next(iter(self._unlisted)))
        if not self._edit.is_dropped(node):
            self._edit.rewrite(node, self._listed(kind))

    def _take(self, node: int) -> Kind:
        self._n_unlisted_bytes -= _value_of(self._unlisted[node]).nbytes
        return self._unlisted.pop(node)

    def _listed(self, kind: Kind) -> Kind:
        return self._catalog.constant(_value_of(kind)) if kind.id == UNLISTED else kind


def _value_of(unlisted: Kind) -> Array:
    assert unlisted.value is not None
    return unlisted.value
