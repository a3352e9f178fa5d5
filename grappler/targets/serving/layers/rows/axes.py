"""For an axis of an op's output, the axes of its inputs that it works along row by row."""

import math
from collections import Counter
from collections.abc import Callable, Sequence
from typing import NamedTuple, TypeAlias

from grappler.graph.core import Edit
from grappler.ops.dims import Dims
from grappler.ops.facts import Attrs, Dim, NotModelled
from grappler.ops.groups import BIAS_ADDS, CHANNELS_FIRST, ELEMENTWISE, FUSED_BATCH_NORMS, REDUCTIONS
from grappler.ops.operands import distinct_axes
from grappler.ops.slicing import Index, python_index
from grappler.ops.traits import op_set
from grappler.schema.dtypes import Array

WINDOWED_OPS = op_set("Conv2D Conv3D DepthwiseConv2dNative MaxPool AvgPool MaxPool3D AvgPool3D")


class Rows(NamedTuple):
    """Where a tensor has the rows among which some are selected."""

    axis: int
    # If a Reshape has merged them with earlier axes, as [batch, time] into [batch * time]: those sizes, the rows' last.
    merged: Dims = ()


class Operation:
    """A node, as far as the functions of this module look at it. What is unknown raises NotModelled."""

    def __init__(self, edit: Edit, node: int, port: int) -> None:
        self._edit, self.inputs = edit, edit.inputs(node)
        self.attrs: Attrs = edit.attrs(node)
        self.output = self._dims((node, port))

    def shape(self, slot: int) -> Dims:
        return self._dims(self.inputs[slot])

    def value(self, slot: int) -> Array:
        if (value := self._edit.constant(self.inputs[slot])) is None:
            raise NotModelled("it is no constant")
        return value

    def axes(self, slot: int, rank: int) -> tuple[int, ...]:
        return distinct_axes(self.value(slot).ravel().tolist(), rank)

    def _dims(self, tensor: tuple[int, int]) -> Dims:
        if (shape := self._edit.shape(tensor)) is None or None in shape:
            raise NotModelled("its rank is unknown")
        return shape


_Axes: TypeAlias = dict[int, int]  # by input slot; empty if the op mixes the rows
_Follower: TypeAlias = Callable[[Operation, int], _Axes]
_FOLLOWERS: dict[str, _Follower] = {}


def sources_of(edit: Edit, node: int, port: int, rows: Rows) -> dict[int, Rows]:
    """By slot, the inputs from whose rows the output's rows come, each from its own. Empty if they do not."""
    try:
        if edit.op(node) == "Reshape":
            return _through_reshape(Operation(edit, node, port), rows)
        if (follow := _FOLLOWERS.get(edit.op(node))) is None or (port and edit.op(node) not in _CUTS):
            return {}
        axes = follow(Operation(edit, node, port), rows.axis)
    except NotModelled:
        return {}
    return {slot: rows._replace(axis=axis) for slot, axis in axes.items()}


def _follows(*ops: str) -> Callable[[_Follower], _Follower]:
    def register(follow: _Follower) -> _Follower:
        _FOLLOWERS.update(dict.fromkeys(ops, follow))
        return follow

    return register


def _broadcast(node: Operation, axis: int, slots: Sequence[int]) -> _Axes:
    """Axes line up from the last. An input that has one row for all is read whole."""
    aligned = {slot: axis - len(node.output) + len(node.shape(slot)) for slot in slots}
    return {slot: own for slot, own in aligned.items() if own >= 0 and node.shape(slot)[own] != 1}


@_follows(*ELEMENTWISE)
def _elementwise(node: Operation, axis: int) -> _Axes:
    return _broadcast(node, axis, range(len(node.inputs)))


@_follows("Select")
def _select(node: Operation, axis: int) -> _Axes:
    """Its condition lines up from the first axis."""
    return {1: axis, 2: axis} | ({0: axis} if axis < len(node.shape(0)) else {})


def _channel_axis(node: Operation) -> int:
    if (is_first := CHANNELS_FIRST.get(node.attrs.get("data_format", b"NHWC"))) is None:
        raise NotModelled("its data format is unknown")
    return 1 if is_first else len(node.output) - 1


@_follows(*BIAS_ADDS)
def _bias_add(node: Operation, axis: int) -> _Axes:
    return {0: axis, 1: 0} if axis == _channel_axis(node) else {0: axis}


@_follows(*FUSED_BATCH_NORMS)
def _batch_norm(node: Operation, axis: int) -> _Axes:
    return {} if node.attrs["is_training"] or axis == _channel_axis(node) else {0: axis}


@_follows(*WINDOWED_OPS)
def _by_example(node: Operation, axis: int) -> _Axes:
    windows = node.attrs["strides"], node.attrs.get("ksize", (1,))
    return {0: 0} if axis == 0 and all(window[:1] == (1,) for window in windows) else {}


@_follows("Softmax", "LogSoftmax")
def _softmax(node: Operation, axis: int) -> _Axes:
    return {0: axis} if axis < len(node.output) - 1 else {}


@_follows("Cumsum", "Cumprod", "ReverseV2")
def _along_other_axes(node: Operation, axis: int) -> _Axes:
    return {} if axis in node.axes(1, len(node.output)) else {0: axis}


@_follows(*REDUCTIONS, "ArgMax", "ArgMin")
def _reduction(node: Operation, axis: int) -> _Axes:
    rank = len(node.shape(0))
    reduced = node.axes(1, rank)
    if node.attrs.get("keep_dims"):
        return {} if axis in reduced else {0: axis}
    return {0: [own for own in range(rank) if own not in reduced][axis]}


@_follows("MatMul")
def _mat_mul(node: Operation, axis: int) -> _Axes:
    return {0: int(node.attrs["transpose_a"])} if axis == 0 else {1: int(not node.attrs["transpose_b"])}


@_follows("BatchMatMul", "BatchMatMulV2", "BatchMatMulV3")
def _batch_mat_mul(node: Operation, axis: int) -> _Axes:
    if axis == len(node.output) - 2:
        return {0: len(node.shape(0)) - (1 if node.attrs["adj_x"] else 2)}
    if axis == len(node.output) - 1:
        return {1: len(node.shape(1)) - (2 if node.attrs["adj_y"] else 1)}
    return _broadcast(node, axis, (0, 1))


@_follows("Einsum")
def _einsum(node: Operation, axis: int) -> _Axes:
    operands, _, result = node.attrs["equation"].replace(b" ", b"").partition(b"->")
    label, axes = _labels(result, len(node.output))[axis], {}
    for slot, subscripts in enumerate(operands.split(b",")):
        labels = _labels(subscripts, len(node.shape(slot)))
        if labels.count(label) > 1 or result.count(max(label, 0)) > 1:  # a diagonal
            return {}
        if label in labels and node.shape(slot)[labels.index(label)] != 1:
            axes[slot] = labels.index(label)
    return axes


def _labels(subscripts: bytes, rank: int) -> list[int]:
    """One for each axis. Those of an ellipsis are negative, and count from its end."""
    before, _, after = subscripts.partition(b"...")
    return [*before, *range(len(before) + len(after) - rank, 0), *after]


@_follows("Transpose")
def _transpose(node: Operation, axis: int) -> _Axes:
    return {0: node.axes(1, len(node.output))[axis]}


def _without(axis: int, new_axis: int, slots: Sequence[int]) -> _Axes:
    return {} if axis == new_axis else dict.fromkeys(slots, axis - (axis > new_axis))


@_follows("ExpandDims")
def _expand_dims(node: Operation, axis: int) -> _Axes:
    return _without(axis, node.axes(1, len(node.output))[0], [0])


@_follows("Pack")
def _pack(node: Operation, axis: int) -> _Axes:
    return _without(axis, node.attrs["axis"] % len(node.output), range(len(node.inputs)))


@_follows("Squeeze")
def _squeeze(node: Operation, axis: int) -> _Axes:
    rank = len(node.shape(0))
    gone = distinct_axes(node.attrs["squeeze_dims"], rank)  # with none named, the one selected row would go too
    return {0: [own for own in range(rank) if own not in gone][axis]} if gone else {}


@_follows("ConcatV2")
def _concat(node: Operation, axis: int) -> _Axes:
    return {} if axis in node.axes(-1, len(node.output)) else dict.fromkeys(range(len(node.inputs) - 1), axis)


_CUTS = op_set("Split SplitV Unpack")  # all their outputs have the rows at one axis


@_follows("Split")
def _split(node: Operation, axis: int) -> _Axes:
    return {} if axis in node.axes(0, len(node.output)) else {1: axis}


@_follows("SplitV")
def _split_v(node: Operation, axis: int) -> _Axes:
    return {} if axis in node.axes(2, len(node.output)) else {0: axis}


@_follows("Unpack")
def _unpack(node: Operation, axis: int) -> _Axes:
    return {0: axis + (axis >= node.attrs["axis"] % len(node.shape(0)))}


@_follows("StridedSlice")
def _strided_slice(node: Operation, axis: int) -> _Axes:
    index: Index = python_index(node.attrs, len(node.shape(0)), *map(node.value, (1, 2, 3)))
    place = [place for place, entry in enumerate(index) if not isinstance(entry, int)][axis]
    return {0: place - index[:place].count(None)} if index[place] == slice(None) else {}


@_follows("Gather", "GatherV2")
def _gather(node: Operation, axis: int) -> _Axes:
    if node.attrs.get("batch_dims"):
        return {}
    first, n_axes = node.axes(2, len(node.shape(0)))[0] if len(node.inputs) == 3 else 0, len(node.shape(1))
    return {0: axis} if axis < first else {1: axis - first} if axis < first + n_axes else {0: axis - n_axes + 1}


def _through_reshape(node: Operation, rows: Rows) -> dict[int, Rows]:
    """In row-major order, the rows are known by the number of elements that lie before them and within each."""
    *merged, length = rows.merged or (node.output[rows.axis],)
    outer, inner = (*node.output[: rows.axis], *merged), node.output[rows.axis + 1 :]
    shape = node.shape(0)
    for axis, size in enumerate(shape):
        if size == 1 or not _same_product(shape[axis + 1 :], inner):
            continue
        if size == length or _same_product(shape[:axis], outer):
            return {0: Rows(axis)}
        if _same_product(shape[:axis], ()):
            return {0: Rows(axis, (*outer, length))}
    return {}


def _same_product(a: Dims, b: Dims) -> bool:
    def factors(dims: Dims) -> tuple[int, Counter[Dim]]:
        numbers = [dim for dim in dims if isinstance(dim, int)]
        return math.prod(numbers), Counter(dim for dim in dims if not isinstance(dim, int))

    return factors(a) == factors(b) and 0 not in a
