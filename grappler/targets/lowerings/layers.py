"""Ops of preprocessing, attention and pooling, spelled with more common ones."""

import numpy as np

from grappler.ops.dims import is_known, numbers
from grappler.rewrite.expressions import Expression
from grappler.rewrite.language import Decline, op
from grappler.rewrite.rule_set import Answer
from grappler.rewrite.views import Node
from grappler.schema import dtypes
from grappler.targets.loops.anatomy import scalar_of
from grappler.targets.lowerings.spellings import Spellings, size_of

LAYERS = Spellings()
_OPEN_SHAPE = Decline("the shape of its input is not known (see --shape)")


@LAYERS.of("PreventGradient GuaranteeConst")
def _identity(node: Node) -> Answer:
    return op.Identity(node.inputs[0])


@LAYERS.of("Concat")
def _concat(node: Node) -> Answer:
    axis, *parts = node.inputs
    return op.ConcatV2(parts, axis)


@LAYERS.of("Bucketize")
def _bucketize(node: Node) -> Answer:
    """Counts the boundaries that a number is not below. A NaN is below none."""
    (x,), boundaries = node.inputs, np.array(node.attrs["boundaries"], np.float32)
    column = op.ExpandDims(x if x.dtype == "float64" else op.Cast(x, DstT="float32"), -1)
    return len(boundaries) - op.Sum(op.Cast(op.Less(column, boundaries), DstT="int32"), -1)


@LAYERS.of("DenseBincount")
def _bincount(node: Node) -> Answer:
    ids, size, weights = node.inputs
    if len(ids.shape or ()) not in (1, 2) or weights.shape != (0,):
        return Decline("it has weights, or ids that are no vector or matrix")
    hits = op.Cast(op.Equal(op.ExpandDims(ids, -1), op.Range(op.ZerosLike(size), size, 1)), DstT=node.attrs["T"])
    counts = op.Sum(hits, -2)
    return op.Minimum(counts, 1) if node.attrs["binary_output"] else counts


@LAYERS.of("MatrixBandPart")
def _band_part(node: Node) -> Answer:
    x, n_below, n_above = node.inputs[0], *map(scalar_of, node.inputs[1:])
    if n_below is None or n_above is None or (rank := len(x.shape or ())) < 2:
        return Decline("its band or its rank is not known")
    rows, columns = (op.Range(0, size_of(x, axis), 1) for axis in (rank - 2, rank - 1))
    below = op.ExpandDims(rows, 1) - columns
    limit = np.iinfo(np.int32).max
    low, high = (min(n, limit) if n >= 0 else limit for n in (n_above, n_below))
    is_kept = op.LogicalAnd(op.LessEqual(below, high), op.GreaterEqual(below, -low))
    return op.LogicalAnd(is_kept, x) if x.dtype == "bool" else op.SelectV2(is_kept, x, 0)


@LAYERS.of("XlaDynamicSlice")
def _dynamic_slice(node: Node) -> Answer:
    """XLA moves a window that would stick out back inside."""
    x, start, sizes = node.inputs
    room = op.Shape(x, out_type=node.attrs["Tindices"]) - sizes
    return op.Slice(x, op.Maximum(op.Minimum(start, room), 0), sizes)


@LAYERS.of("XlaDynamicUpdateSlice")
def _dynamic_update(node: Node) -> Answer:
    """Hugging Face's `generate` fills its cache with this. The window is moved inside here too."""
    x, update, start = node.inputs
    room = op.Shape(x, out_type=node.attrs["Tindices"]) - op.Shape(update, out_type=node.attrs["Tindices"])
    before = op.Maximum(op.Minimum(start, room), 0)
    paddings = op.Pack([before, room - before], axis=1)
    window = op.Pad(op.Fill(op.Shape(update, out_type="int32"), np.float32(1)), paddings)
    return op.SelectV2(op.Greater(window, 0), op.Pad(update, paddings), x)


@LAYERS.of("MaxPool3D AvgPool3D")
def _pool_3d(node: Node) -> Answer:
    """Over height and width, and then over depth. A window is a box, so a mean of means is its mean, padded or not."""
    (x,), attrs = node.inputs, node.attrs
    before, after = x.shape, node.outputs[0].shape
    if before is None or after is None or None in (*before[1:], *after[1:]):
        return _OPEN_SHAPE
    sizes, strides = attrs["ksize"], attrs["strides"]
    if (
        attrs["data_format"] != b"NDHWC"
        or {sizes[0], sizes[4], strides[0], strides[4]} != {1}
        or 0 in (*before, *after)
    ):
        return Decline("it pools other axes than depth, height and width, or nothing")
    pool = op.MaxPool if node.op == "MaxPool3D" else op.AvgPool
    planes = op.Reshape(x, [-1, *before[2:]])
    planes = pool(planes, ksize=[1, *sizes[2:]], strides=[1, *strides[2:]], padding=attrs["padding"])
    stacks = op.Reshape(planes, [-1, before[1], int(np.prod(np.array(after[2:4]))), before[4]])
    stacks = pool(stacks, ksize=[*sizes[:2], 1, 1], strides=[*strides[:2], 1, 1], padding=attrs["padding"])
    return op.Reshape(stacks, [-1, *after[1:]])


@LAYERS.of("TensorScatterAdd TensorScatterSub")
def _scatter(node: Node) -> Answer:
    x, indices, updates = node.inputs
    scattered = op.ScatterNd(indices, updates, op.Shape(x, out_type=indices.dtype))
    return x + scattered if node.op == "TensorScatterAdd" else x - scattered


@LAYERS.of("ScatterNd")
def _scatter_into_zeros(node: Node) -> Answer:
    indices, updates, shape = node.inputs
    if node.attrs["T"] not in dtypes.FLOATS | dtypes.INTEGERS:
        return None
    return op.TensorScatterAdd(op.Fill(shape, 0, T=node.attrs["T"]), indices, updates)


@LAYERS.of("OneHot")
def _one_hot(node: Node) -> Answer:
    ids, depth, on, off = node.inputs
    axis = node.attrs["axis"]
    if node.attrs["T"] not in dtypes.FLOATS | dtypes.INTEGERS or (axis != -1 and ids.shape is None):
        return None
    n_later = 0 if axis == -1 else len(ids.shape or ()) - axis
    classes = op.Reshape(op.Cast(op.Range(0, depth, 1), DstT="int64"), [-1, *[1] * n_later])
    return op.SelectV2(op.Equal(op.ExpandDims(op.Cast(ids, DstT="int64"), axis), classes), on, off)


@LAYERS.of("MatrixDiagV3")
def _diagonal_matrix(node: Node) -> Answer:
    """As `tf.eye` and `tf.linalg.diag` write it."""
    x, offset, n_rows, n_columns, padding = node.inputs
    if (scalar_of(offset), scalar_of(n_rows), scalar_of(n_columns)) != (0, -1, -1) or not x.shape:
        return Decline("it is not square, its diagonal is not the main one, or its rank is not known")
    places = op.Range(0, size_of(x, len(x.shape) - 1), 1)
    return op.SelectV2(op.Equal(op.ExpandDims(places, 1), places), op.ExpandDims(x, -1), padding)


@LAYERS.of("MatrixDiagPartV3")
def _diagonal(node: Node) -> Answer:
    x, offset, _ = node.inputs
    if scalar_of(offset) != 0 or (rank := len(x.shape or ())) < 2:
        return Decline("its diagonal is not the main one, or its rank is not known")
    n_rows, n_columns = size_of(x, rank - 2), size_of(x, rank - 1)
    flat = op.Reshape(x, op.Pack([*(size_of(x, axis) for axis in range(rank - 2)), n_rows * n_columns]))
    return op.GatherV2(flat, op.Range(0, op.Minimum(n_rows, n_columns), 1) * (n_columns + 1), rank - 2)


@LAYERS.of("ExtractImagePatches")
def _patches(node: Node) -> Answer:
    """Those of a vision transformer, which tile the image."""
    (images,), attrs = node.inputs, node.attrs
    if images.shape is None or len(images.shape) != 4 or not is_known(images.shape[1:]):
        return _OPEN_SHAPE
    (height, width, depth), (_, high, wide, _) = numbers(images.shape[1:]), attrs["ksizes"]
    tiles = (
        attrs["ksizes"] == attrs["strides"] and set(attrs["rates"]) == {1} and min(high, wide, height, width, depth) > 0
    )
    if not tiles or height % high or width % wide:
        return Decline("its patches do not tile the image")
    rows = op.Reshape(images, [-1, height // high, high, width // wide, wide * depth])
    return op.Reshape(op.Transpose(rows, [0, 1, 3, 2, 4]), [-1, height // high, width // wide, high * wide * depth])


@LAYERS.of("Roll")
def _roll(node: Node) -> Answer:
    """As the windows of a Swin transformer shift."""
    x, shifts, axes = node.inputs
    if shifts.value is None or axes.value is None or shifts.shape != axes.shape or not x.shape:
        return Decline("its shifts are no constants, or its rank is not known")
    rolled: Expression = x
    for shift, axis in zip(shifts.value.ravel().tolist(), axes.value.ravel().tolist(), strict=True):
        if not -len(x.shape) <= axis < len(x.shape) or not (size := x.shape[axis]):
            return _OPEN_SHAPE
        if shift % size:
            parts = op.SplitV(
                rolled, [size - shift % size, shift % size], axis % len(x.shape), num_split=2, Tlen="int32"
            )
            rolled = op.ConcatV2([parts[1], parts[0]], axis)
    return op.Identity(x) if rolled is x else rolled


@LAYERS.of("LowerBound UpperBound")
def _search(node: Node) -> Answer:
    """Counts, in each sorted row, the numbers that come before each value."""
    rows, values = node.inputs
    comes_before = op.Less if node.op == "LowerBound" else op.LessEqual
    return op.Sum(
        op.Cast(comes_before(op.ExpandDims(rows, 1), op.ExpandDims(values, 2)), DstT=node.attrs["out_type"]), 2
    )
