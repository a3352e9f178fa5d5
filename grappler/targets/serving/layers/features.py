"""Models with many small inputs, such as recommenders. They spend their time on starting ops, not on arithmetic."""

from collections.abc import Callable, Hashable
from itertools import groupby
from typing import Any, NamedTuple

import numpy as np

from grappler.ops.groups import ADDS, DIVISIONS
from grappler.rewrite.expressions import Expression
from grappler.rewrite.language import Decline, op, same_shape
from grappler.rewrite.rule_set import Answer
from grappler.rewrite.views import Node, Tensor, is_private
from grappler.schema.dtypes import INT32, INT64, Array
from grappler.targets.serving.layers.ids import bounds_of
from grappler.targets.serving.layers.table import RULES

MIN_JOINED = 3  # two ops would become two others
MAX_JOINED_COLUMNS = 64  # of each part: joining copies it once more
MAX_JOINED_TABLE_BYTES = 1 << 20  # of each: they are copied into one as we write it


@RULES.visit(op.Select, op.SelectV2, reading=[op.Less])
def drop_wrap_of_negative_ids(node: Node) -> Answer:
    """where(ids < 0, ids + n, ids) => ids"""
    test, _, ids = node.inputs
    if test.node.op != "Less" or test.node.inputs[0] != ids or (limit := test.node.inputs[1].value) is None:
        return None
    if limit.ndim or limit.dtype.kind != "i" or bounds_of(ids).low < limit:
        return Decline("its ids may be negative")
    return ids if _keeps_shape(node, ids) else Decline("it may broadcast its ids")


def _keeps_shape(select: Node, ids: Tensor) -> bool:
    """Where the rank is unknown, that of `ids + n` still is that of the ids."""
    wrapped = select.inputs[1].node
    is_shifted = wrapped.op in ADDS and all(term == ids or term.shape == () for term in wrapped.inputs)
    return is_shifted or bool(same_shape(ids, select.outputs[0]))


def _join_runs(
    node: Node,
    describe: Callable[[Tensor], Any],
    key: Callable[[Any], Hashable],
    join: Callable[[list[Any]], Expression],
) -> Answer:
    """Along the columns of matrices: each run of parts whose descriptions have one key becomes one part."""
    *parts, axis = node.inputs
    if len(parts) < MIN_JOINED or axis.value is None or axis.value.tolist() not in (1, -1):
        return None
    described = [(part, describe(part) if len(part.shape or ()) == 2 and is_private(part) else None) for part in parts]
    joined: list[Expression] = []
    for found, group in groupby(described, lambda pair: pair[1] and key(pair[1])):
        run = list(group)
        joined += [join([pair[1] for pair in run])] if found and len(run) >= MIN_JOINED else [pair[0] for pair in run]
    if len(joined) == len(parts):
        return None
    return op.ConcatV2(joined, axis) if len(joined) > 1 else joined[0]


class _Lookup(NamedTuple):
    table: Array
    ids: Tensor  # [batch] or [batch, n]
    n_ids: int


def _lookup(part: Tensor) -> _Lookup | None:
    """Gather(table, ids), perhaps flattened."""
    rows = part.node.inputs[0] if part.node.op in ("Reshape", "Squeeze") else part
    if rows.node.op != "GatherV2" or rows.node.attrs["batch_dims"] or not is_private(rows):
        return None
    source, ids, axis = rows.node.inputs
    if (table := source.value) is None or axis.value is None or axis.value.tolist() != 0 or not is_private(source):
        return None
    if table.ndim != 2 or not 0 < table.nbytes <= MAX_JOINED_TABLE_BYTES or not ids.shape or len(ids.shape) > 2:
        return None
    n_ids = ids.shape[1] if len(ids.shape) == 2 else 1
    if not n_ids or ids.dtype not in (INT32, INT64) or part.shape is None or part.shape[1] != n_ids * table.shape[1]:
        return None
    low, high = bounds_of(ids)  # an id past its own table must fail, and not read the next one
    return _Lookup(table, ids, n_ids) if low >= 0 and high < len(table) else None


def _look_up_together(lookups: list[_Lookup]) -> Expression:
    tables, ids, counts = zip(*lookups, strict=True)
    starts = np.cumsum([0, *map(len, tables[:-1])])
    together = op.ConcatV2(list(ids), 1) if len(ids[0].shape) == 2 else op.Pack(list(ids), axis=1)
    offsets = np.repeat(starts, counts).astype(np.int32 if ids[0].dtype == INT32 else np.int64)
    return op.Reshape(
        op.GatherV2(np.concatenate(tables), together + offsets, 0), [-1, sum(counts) * tables[0].shape[1]]
    )


@RULES.visit(op.ConcatV2, reading=[op.GatherV2, op.Reshape, op.Squeeze], priority=1)
def join_lookups(node: Node) -> Answer:
    """Concat(a[i], b[j], c[k]) => Concat(a, b, c)[Concat(i, j, k) + offsets]"""
    return _join_runs(
        node,
        _lookup,
        lambda lookup: (lookup.table.shape[1], lookup.ids.dtype, len(lookup.ids.shape)),
        _look_up_together,
    )


class _Scaling(NamedTuple):
    op: str
    is_constant_first: bool
    values: Tensor
    by_column: Array


_SCALINGS = (*sorted(ADDS | DIVISIONS), "Sub", "Mul", "Maximum", "Minimum")


def _scaling(part: Tensor) -> _Scaling | None:
    if part.node.op not in _SCALINGS or not part.shape or not 0 < (part.shape[1] or 0) <= MAX_JOINED_COLUMNS:
        return None
    for is_first, (values, constant) in enumerate((part.node.inputs, part.node.inputs[::-1])):
        if (value := constant.value) is not None and value.size in (1, part.shape[1]) and same_shape(values, part):
            fits = value.ndim < 2 or len(value) == 1
            by_column = np.broadcast_to(value.ravel(), part.shape[1] or 0)
            return _Scaling(part.node.op, bool(is_first), values, by_column) if fits else None
    return None


def _scale_together(scalings: list[_Scaling]) -> Expression:
    names, orders, values, constants = zip(*scalings, strict=True)
    operands = op.ConcatV2(list(values), 1), np.concatenate(constants)
    return getattr(op, names[0])(*(operands[::-1] if orders[0] else operands))


@RULES.visit(op.ConcatV2, reading=[getattr(op, name) for name in _SCALINGS])
def join_scalings(node: Node) -> Answer:
    """Concat(x / a, y / b, z / c) => Concat(x, y, z) / [a, b, c]"""
    return _join_runs(node, _scaling, lambda scaling: scaling[:2], _scale_together)
