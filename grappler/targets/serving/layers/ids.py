"""The least and the greatest value that a tensor of ids can hold."""

import math
from collections.abc import Iterable
from typing import NamedTuple

import numpy as np

from grappler.ops.groups import ADDS
from grappler.ops.traits import op_set
from grappler.rewrite.views import Node, Tensor
from grappler.schema import dtypes

MAX_NODES_FOLLOWED = 128

# By op, the inputs that the output's elements are taken from.
_SOURCES = {
    **dict.fromkeys(
        op_set("""Identity Reshape Squeeze ExpandDims Transpose Tile BroadcastTo EnsureShape Slice StridedSlice
            Gather GatherV2 GatherNd ReverseV2"""),
        slice(1),
    ),
    **dict.fromkeys(op_set("Select SelectV2 RaggedTensorToTensor"), slice(1, 3)),
    "Cast": slice(1),  # bounds that its type cannot hold count as unknown
    "ConcatV2": slice(-1),
    "Pack": slice(None),
    "PadV2": slice(0, 3, 2),
    "SparseToDense": slice(2, 4),
    "Fill": slice(1, 2),
}
_HASHES = op_set("StringToHashBucket StringToHashBucketFast StringToHashBucketStrong")
_TABLE_READERS = op_set("LookupTableFindV2 LookupTableSizeV2 LookupTableExportV2")
_LINE_NUMBER = -1  # as the value_index of a table that is read from a file


class Bounds(NamedTuple):
    low: float
    high: float


UNBOUNDED = Bounds(-math.inf, math.inf)
_EMPTY = Bounds(math.inf, -math.inf)


def bounds_of(tensor: Tensor) -> Bounds:
    return _Search().bounds(tensor)


def _joined(parts: Iterable[Bounds]) -> Bounds:
    lows, highs = zip(_EMPTY, *parts, strict=True)
    return Bounds(min(lows), max(highs))


class _Search:
    def __init__(self) -> None:
        self._known: dict[Tensor, Bounds] = {}

    def bounds(self, tensor: Tensor) -> Bounds:
        if tensor not in self._known:
            if tensor.dtype not in dtypes.INTEGERS or len(self._known) > MAX_NODES_FOLLOWED:
                return UNBOUNDED
            limits = np.iinfo(dtypes.to_numpy(tensor.dtype))
            self._known[tensor] = Bounds(limits.min, limits.max)
            found = UNBOUNDED if tensor.port else self._computed(tensor)
            if limits.min <= found.low and found.high <= limits.max:  # or it may have wrapped around
                self._known[tensor] = found
        return self._known[tensor]

    def _computed(self, tensor: Tensor) -> Bounds:
        if (value := tensor.value) is not None:
            return Bounds(int(value.min()), int(value.max())) if value.size else _EMPTY
        node = tensor.node
        name, inputs = node.op, node.inputs
        if name in _SOURCES:
            return _joined(map(self.bounds, inputs[_SOURCES[name]]))
        if name == "Pad":
            return _joined([self.bounds(inputs[0]), Bounds(0, 0)])
        if name in _HASHES:
            return Bounds(0, node.attrs["num_buckets"] - 1)
        if name == "Bucketize":
            return Bounds(0, len(node.attrs["boundaries"]))
        if name == "LookupTableFindV2":
            return _joined([self._contents(inputs[0].node), self.bounds(inputs[2])])
        if name in (*ADDS, "Minimum", "Maximum", "FloorMod", "Range"):
            return _combined(name, *map(self.bounds, inputs))
        return UNBOUNDED

    def _contents(self, table: Node) -> Bounds:
        """A HashTable is filled once, and never changes."""
        users = table.outputs[0].consumers if table.op == "HashTableV2" else []
        fillers = [user for user in users if user.op not in _TABLE_READERS]
        return _joined(map(self._filling, fillers)) if fillers else UNBOUNDED

    def _filling(self, node: Node) -> Bounds:
        if node.op in ("LookupTableImportV2", "InitializeTableV2"):
            return self.bounds(node.inputs[2])
        if node.op == "InitializeTableFromTextFileV2" and node.attrs["value_index"] == _LINE_NUMBER:
            return Bounds(node.attrs["offset"], node.attrs["offset"] + 2**48)  # no file has more lines
        return UNBOUNDED


def _combined(name: str, a: Bounds, b: Bounds, step: Bounds = UNBOUNDED) -> Bounds:
    if name in ADDS:
        return Bounds(a.low + b.low, a.high + b.high)
    if name == "FloorMod":
        return Bounds(0, b.high - 1) if b.low > 0 else UNBOUNDED
    if name == "Range":
        return Bounds(a.low, b.high - 1) if step.low > 0 else UNBOUNDED
    return Bounds(*map(min if name == "Minimum" else max, a, b))
