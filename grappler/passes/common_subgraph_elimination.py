"""Merges nodes that compute the same: equal op, attributes, device and inputs, or equal constant values."""

import hashlib
import math
from collections.abc import Callable, Hashable, Iterable

import numpy as np

from grappler.graph.core import Graph
from grappler.graph.kinds import Kind
from grappler.rewrite.context import Context
from grappler.schema import dtypes
from grappler.schema.dtypes import Array
from grappler_core import constants
from grappler_core.branches import label_branches
from grappler_core.flags import FETCHABLE, SWITCH
from grappler_core.numbering import merge_nodes, number_values

SAMPLE_ELEMENTS = 256  # a larger constant is read whole only if another starts the same

_ADD = frozenset({"Add"})
_NEW_LISTS = frozenset({"TensorListReserve", "EmptyTensorList"})
_CORE_ITEM_BYTES = {dtypes.FLOAT: 4, dtypes.INT32: 4, dtypes.INT64: 8}


class _Keys(dict[tuple[Callable[[Kind], Hashable], int], Hashable]):
    """What each way of telling constants apart gave for each kind."""


def run(graph: Graph, context: Context) -> Graph:
    concatenations = {kind.id for kind in graph.kinds_with_ops(_ADD) if kind.attrs.get("T") == dtypes.STRING}
    leaders = number_values(graph, _equal_constants(graph, context), concatenations, _zones(graph, context))
    for node in context.trace.subjects(graph):
        if leaders[node] != node:
            context.trace.changed(graph, node, "is merged into a node that computes the same", int(leaders[node]))
    return merge_nodes(graph, leaders)


def _zones(graph: Graph, context: Context) -> Array:
    """tf2onnx and OpenVINO move a cond's nodes into an If and a new list into its loop, and miss them elsewhere."""
    if graph.has_any(SWITCH) and _is_training_step(graph, context):
        return np.zeros(graph.n_nodes, np.int32)
    zones, lists = label_branches(graph), np.array(graph.with_ops(_NEW_LISTS), np.int32)
    zones[lists] = -1 - lists
    return zones


def _is_training_step(graph: Graph, context: Context) -> bool:
    """And nothing else, so that no converter will read it."""
    is_cut_out = not (graph.has_any(FETCHABLE) or context.module.differentiable)
    return is_cut_out and any("Apply" in op for op in graph.count_ops())


def _equal_constants(graph: Graph, context: Context) -> dict[int, int]:
    """Maps a Const kind to another of the same value. One value has many encodings."""
    equals, others = constants.sort_out(graph)
    groups: list[list[Kind]] = [[]]
    for kind in others:
        if kind.n_inputs == 0 and len(kind.attrs) == 2:
            if _is_small(kind) and (value := kind.value) is not None:
                equals[kind.id] = context.module.catalog.constant(value).id
            else:
                groups[0].append(kind)
    keys = context.cache(_Keys)
    for key_of in (_type_and_shape, _sample, _digest):
        groups = [part for group in groups for part in _split(group, key_of, keys)]
    return equals | {kind.id: group[0].id for group in groups for kind in group[1:]}


def _is_small(kind: Kind) -> bool:
    """Whether the core may have read the same value in another encoding."""
    tensor = kind.attrs["value"]
    if tensor.dtype not in _CORE_ITEM_BYTES or tensor.shape is None or None in tensor.shape:
        return False
    return bool(math.prod(tensor.shape) * _CORE_ITEM_BYTES[tensor.dtype] <= constants.MAX_SMALL_BYTES)


def _split(kinds: list[Kind], key_of: Callable[[Kind], Hashable], keys: _Keys) -> Iterable[list[Kind]]:
    parts: dict[Hashable, list[Kind]] = {}
    for kind in kinds:
        if (key := keys.get((key_of, kind.id))) is None:
            key = keys[key_of, kind.id] = key_of(kind)
        parts.setdefault(key, []).append(kind)
    return (part for part in parts.values() if len(part) > 1)


def _type_and_shape(kind: Kind) -> Hashable:
    return kind.attrs["dtype"], kind.attrs["value"].shape


def _sample(kind: Kind) -> Hashable:
    if (value := kind.value) is None:
        return kind.id
    return _bits(value if value.size <= SAMPLE_ELEMENTS else value.flat[:SAMPLE_ELEMENTS])


def _digest(kind: Kind) -> Hashable:
    value = kind.value
    if value is None or value.size <= SAMPLE_ELEMENTS or not any(value.strides):  # the sample told all
        return 0
    if value.dtype == object:
        return _bits(value)
    return hashlib.sha256(np.ascontiguousarray(value).reshape(-1).view(np.uint8).data).digest()


def _bits(array: Array) -> Hashable:
    """By bits, not by ==: NaN equals itself, and 0.0 differs from -0.0."""
    return tuple(array.flat) if array.dtype == object else array.tobytes()
