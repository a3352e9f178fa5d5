"""Seeded random calls of the ops that we evaluate. Most are valid; some are a little off, as bad graphs are."""

import numpy as np
import tensorflow as tf

from support.draws import DTYPES, Draw, is_float
from support.op_calls import call

FAMILIES = {}


def random_calls(op, dtype, count):
    draw = Draw(op, np.dtype(dtype))
    for _ in range(count):
        inputs, attrs = FAMILIES[op](draw)
        yield call(op, *inputs, **attrs)


def family(ops):
    """Registers a function that draws the inputs and attributes of these ops."""
    return lambda function: FAMILIES.update(dict.fromkeys(ops.split(), function)) or function


UNARY = """
    Abs Acos Acosh Asin Asinh Atan Atanh Ceil Conj Cos Cosh Elu Erf Erfc Exp Expm1 Floor Identity Inv Invert IsFinite
    IsInf IsNan LeakyRelu Log Log1p LogicalNot Neg OnesLike PreventGradient Rank Reciprocal Relu Relu6 Rint Round Rsqrt
    Selu Sigmoid Sign Sin Sinh Snapshot Softplus Softsign Sqrt Square StopGradient Tan Tanh Where ZerosLike
"""
BINARY = """
    Add AddV2 Atan2 BitwiseAnd BitwiseOr BitwiseXor Div DivNoNan Equal FloorDiv FloorMod Greater GreaterEqual LeftShift
    Less LessEqual LogicalAnd LogicalOr Maximum Minimum Mod Mul MulNoNan NotEqual Pow RealDiv RightShift
    SquaredDifference Sub TruncateDiv TruncateMod
"""


@family(UNARY)
def unary(draw):
    return [draw.tensor(draw.shape())], {}


@family(BINARY)
def binary(draw):
    shape = draw.shape()
    return [draw.tensor(draw.broadcastable(shape)) for _ in range(2)], {}


@family("Real Imag")
def complex_part(draw):
    return unary(draw)[0], {"Tout": tf.as_dtype(draw.dtype).real_dtype}


@family("Complex")
def complex_from_parts(draw):
    return binary(draw)[0], {"Tout": tf.complex128 if draw.dtype == np.float64 else tf.complex64}


@family("Cast")
def cast(draw):
    return unary(draw)[0], {"DstT": tf.as_dtype(draw.choice(DTYPES)), "Truncate": draw.random() < 0.2}


@family("Bitcast")
def bitcast(draw):
    return [draw.tensor([*draw.shape(0, 2), draw.choice([2, 4])])], {"type": tf.as_dtype(draw.choice(DTYPES))}


@family("Shape Size")
def shape_query(draw):
    return unary(draw)[0], {"out_type": draw.choice([tf.int32, tf.int64])}


@family("AddN IdentityN ShapeN")
def alike(draw):
    shape = draw.shape()
    return [tuple(draw.tensor(draw.like(shape)) for _ in range(draw.randint(1, 4)))], {}


@family("BiasAddGrad")
def bias_gradient(draw):
    return [draw.tensor(draw.shape(2, 4))], {"data_format": draw.choice(["NHWC", "NCHW"])}


@family("BiasAdd")
def bias(draw):
    (x,), attrs = bias_gradient(draw)
    return [x, draw.tensor(draw.like([x.shape[1 if attrs["data_format"] == "NCHW" else -1]]))], attrs


@family("Select")
def select(draw):
    shape = draw.shape()
    condition = draw.tensor(draw.like(shape[: draw.choice([0, 1, 3])]), bool)
    return [condition, draw.tensor(shape), draw.tensor(draw.like(shape))], {}


@family("SelectV2")
def select_v2(draw):
    shape = draw.shape()
    return [draw.tensor(draw.broadcastable(shape), dtype) for dtype in (bool, None, None)], {}


@family("All Any Max Mean Min Prod Sum")
def reduction(draw):
    shape = draw.shape()
    axes = draw.axis(len(shape)) if draw.random() < 0.2 else draw.axes(len(shape))
    return [draw.tensor(shape), axes], {"keep_dims": draw.flag()}


def along_axis(draw):
    shape = draw.shape(1)
    return [draw.tensor(shape), draw.axis(len(shape))]


family("ArgMax ArgMin")(lambda draw: (along_axis(draw), {"output_type": draw.choice([tf.int32, tf.int64])}))
family("Cumprod Cumsum")(lambda draw: (along_axis(draw), {"exclusive": draw.flag(), "reverse": draw.flag()}))
family("ExpandDims")(lambda draw: (along_axis(draw), {}))
family("Fill")(lambda draw: ([[draw.near(size) for size in draw.shape()], draw.tensor([])], {}))
family("Unique")(lambda draw: ([draw.tensor([draw.randint(0, 8)])], {}))
family("ListDiff")(lambda draw: ([draw.tensor([draw.randint(0, 8)]) for _ in range(2)], {}))
family("MatrixBandPart")(lambda draw: ([draw.tensor(draw.shape(2)), draw.randint(-1, 2), draw.randint(-1, 2)], {}))


def matrices(draw, batches, flags):
    attrs = {name: draw.flag() for name in flags}
    inner = draw.size()
    shapes = [draw.size(), inner], draw.like([inner, draw.size()])
    operands = zip(batches, shapes, attrs.values(), strict=True)
    return [draw.tensor(batch + shape[:: -1 if flipped else 1]) for batch, shape, flipped in operands], attrs


family("MatMul")(lambda draw: matrices(draw, [[], []], ["transpose_a", "transpose_b"]))


@family("BatchMatMul BatchMatMulV2")
def batch_of_matrices(draw):
    batch = draw.shape(0, 2)
    return matrices(draw, [batch, draw.broadcastable(batch)], ["adj_x", "adj_y"])


@family("BatchMatMulV3")
def typed_batch_of_matrices(draw):
    inputs, attrs = batch_of_matrices(draw)
    return inputs, attrs | {"Tout": tf.as_dtype(draw.dtype)}


@family("Range")
def count(draw):
    unit = draw.choice([1, 0.1, 0.3]) if is_float(draw.dtype) else 1
    bounds = draw.choice([0, draw.randint(-9, 9)]), draw.randint(-9, 9), draw.choice([1, 1, 2, 3, 0, -1, -2])
    return [typed(draw, unit * bound) for bound in bounds], {}


@family("OneHot")
def one_hot(draw):
    indices = draw.indices(draw.shape(0, 2), 5)
    return [indices, draw.near(draw.size()), draw.tensor([]), draw.tensor([])], {"axis": draw.randint(-1, indices.ndim)}


def typed(draw, values):
    return np.array(values).astype(draw.dtype)


@family("BroadcastArgs BroadcastGradientArgs")
def two_shapes(draw):
    shape = draw.shape()
    return [typed(draw, draw.broadcastable(shape)) for _ in range(2)], {}


@family("InvertPermutation")
def permutation(draw):
    size = draw.size()
    return [typed(draw, draw.like(draw.sample(range(size), size)))], {}


@family("Reshape")
def reshape(draw):
    shape = draw.shape(0, 4)
    target = draw.sample(shape, len(shape))
    if len(target) > 1 and draw.flag():
        target[:2] = [target[0] * target[1]]
    if target and draw.random() < 0.7:
        target[draw.randrange(len(target))] = -1
    return [draw.tensor(shape), [draw.near(size) for size in target]], {}


@family("Squeeze")
def squeeze(draw):
    shape = draw.shape()
    axes = [axis for axis in draw.axes(len(shape)) if draw.rarely() or shape[axis % len(shape)] == 1]
    return [draw.tensor(shape)], {"axis": axes}


def per_axis(draw_entries):
    """A tensor, and arguments that depend on its shape."""

    def draw_inputs(draw):
        shape = draw.shape()
        return [draw.tensor(shape), draw_entries(draw, shape)], {}

    return draw_inputs


def margins(draw, shape):
    return draw.indices([len(shape), 2], draw.choice([2, 3]))


family("Transpose")(per_axis(lambda draw, shape: draw.like(draw.sample(range(len(shape)), len(shape)))))
family("ReverseV2")(per_axis(lambda draw, shape: draw.axes(len(shape))))
family("Tile")(per_axis(lambda draw, shape: [draw.near(draw.size()) for _ in shape]))
family("Pad")(per_axis(margins))
family("PadV2")(lambda draw: ([*per_axis(margins)(draw)[0], draw.tensor([])], {}))
family("MirrorPad")(lambda draw: (per_axis(margins)(draw)[0], {"mode": draw.choice(["REFLECT", "SYMMETRIC"])}))


@family("BroadcastTo")
def broadcast_to(draw):
    shape = draw.shape()
    return [draw.tensor(draw.broadcastable(shape)), shape], {}


@family("Slice")
def slice_(draw):
    shape = draw.shape()
    begin = [draw.randint(0, size) * draw.flag() for size in shape]
    sizes = [draw.near(draw.choice([-1, draw.randint(0, n - start)])) for n, start in zip(shape, begin, strict=True)]
    return [draw.tensor(shape), begin, sizes], {}


@family("StridedSlice")
def strided_slice(draw):
    shape = draw.shape()
    n_specs = draw.randint(1, len(shape) + 1)
    bounds = [[draw.choice([0, 0, 1, 2, 3, -1, -2, 5, -5]) for _ in range(n_specs)] for _ in range(2)]
    strides = [draw.near(draw.choice([1, 1, 1, 2, -1, -2])) for _ in range(n_specs)]
    odds = {"begin_mask": 0.4, "end_mask": 0.4, "ellipsis_mask": 0.12, "new_axis_mask": 0.2, "shrink_axis_mask": 0.2}
    masks = {name: sum((draw.random() < odd) << i for i in range(n_specs + 1)) for name, odd in odds.items()}
    return [draw.tensor(shape), *bounds, strides], masks


@family("StridedSliceGrad")
def strided_slice_grad(draw):
    shape = draw.shape(1)
    start, stop, step = draw.randint(-3, 3), draw.randint(-3, 3), draw.choice([1, 2, -1])
    part = draw.tensor(draw.like([len(range(shape[0])[start:stop:step]), *shape[1:]]))
    return [shape, [start], [stop], [step], part], {}


def parts(draw):
    """Shapes that differ along one axis, and that axis."""
    shape = draw.shape(1)
    axis = draw.randrange(-len(shape), len(shape))
    shapes = [draw.like(shape) for _ in range(draw.randint(2, 3))]
    for part in shapes:
        part[axis] = draw.size()
    return shapes, draw.near(axis)


@family("Concat")
def concat(draw):
    shapes, axis = parts(draw)
    return [axis, tuple(map(draw.tensor, shapes))], {}


family("ConcatV2")(lambda draw: (concat(draw)[0][::-1], {}))


@family("ConcatOffset")
def concat_offset(draw):
    shapes, axis = parts(draw)
    return [axis, tuple(typed(draw, shape) for shape in shapes)], {}


@family("Pack")
def pack(draw):
    (tensors,), _ = alike(draw)
    return [tensors], {"axis": draw.axis(tensors[0].ndim + 1)}


@family("Unpack")
def unpack(draw):
    x, axis = along_axis(draw)
    return [x], {"axis": axis, "num": max(1, draw.near(x.shape[axis % x.ndim]))}


family("Split")(lambda draw: (along_axis(draw)[::-1], {"num_split": draw.randint(1, 3)}))


@family("SplitV")
def split_v(draw):
    x, axis = along_axis(draw)
    total = x.shape[axis % x.ndim]
    first = draw.randint(0, total)
    sizes = draw.choice([[total], [-1], [first, total - first], [first, -1], [-1, 0, first]])
    return [x, [draw.near(size) for size in sizes], axis], {"num_split": len(sizes)}


@family("DynamicStitch")
def dynamic_stitch(draw):
    row, size = draw.shape(0, 1), draw.size()
    indices = [np.array(draw.sample(range(size), size), np.int32), draw.indices(draw.shape(0, 2), size + 1)]
    draw.shuffle(indices)
    return [tuple(indices), tuple(draw.tensor(draw.like([*index.shape, *row])) for index in indices)], {}


@family("Gather")
def gather(draw):
    shape = draw.shape(1)
    return [draw.tensor(shape), draw.indices(draw.shape(0, 2), shape[0])], {}


@family("GatherV2")
def gather_v2(draw):
    shape = draw.shape(1)
    axis = draw.randrange(len(shape))
    batch_dims = draw.randint(0, axis)
    indices = draw.indices(draw.like(shape[:batch_dims]) + draw.shape(0, 2), shape[axis])
    attrs = {"batch_dims": batch_dims - indices.ndim * (draw.random() < 0.2)}
    return [draw.tensor(shape), indices, axis - len(shape) * draw.flag()], attrs


@family("GatherNd")
def gather_nd(draw):
    shape = draw.shape(1)
    depth = draw.randint(0, len(shape))
    return [draw.tensor(shape), draw.indices([*draw.shape(0, 2), depth], min(shape))], {}


family("Softmax LogSoftmax Diag MatrixDiag MatrixDiagPart")(unary)
family("DiagPart")(lambda draw: ([draw.tensor(draw.like(draw.shape(0, 2) * 2))], {}))
family("StatelessRandomGetKeyCounter")(lambda draw: ([draw.tensor(draw.like([2]))], {}))


@family("TopKV2")
def top_k(draw):
    shape = [*draw.shape(0, 2), draw.choice([0, 1, 3, 20])]
    attrs = {"sorted": draw.random() < 0.8, "index_type": draw.choice([tf.int32, tf.int64])}
    return [draw.tensor(shape), draw.near(draw.choice([1, shape[-1], draw.randint(0, shape[-1])]))], attrs


@family("Einsum")
def einsum(draw):
    sizes, batch = dict(zip("abcD", draw.filled_shape(4), strict=True)), draw.filled_shape(draw.randint(0, 2))
    terms = [draw.choices([*sizes], k=draw.randint(0, 3)) for _ in range(draw.choice([1, 2, 2]))]
    letters = sorted({letter for term in terms for letter in term})
    terms.append(draw.sample(letters, draw.randint(0, len(letters))) + ["a"] * draw.rarely())
    if draw.flag():
        for term in terms:
            term[(at := draw.randint(0, len(term))) : at] = ["..."] * (draw.random() < 0.85)
    shapes = [[draw.like([sizes[x]]) if x in sizes else draw.broadcastable(batch) for x in term] for term in terms[:-1]]
    *inputs, output = map("".join, terms)
    operands = tuple(draw.tensor([size for part in shape for size in part]) for shape in shapes)
    return [operands], {"equation": f"{','.join(inputs)}->{output}"}


def band(draw):
    """The shapes of some matrices and of their packed diagonals, and which diagonals those are."""
    batch, (n_rows, n_columns) = draw.shape(0, 1), draw.filled_shape(2)
    lowest, highest = sorted(draw.near(draw.randint(min(0, 1 - n_rows), max(0, n_columns - 1))) for _ in range(2))
    length = max(0, min(n_rows + min(highest, 0), n_columns - max(lowest, 0)))
    packed = [*batch, *[highest - lowest + 1] * (lowest < highest), length]
    k = draw.choice([lowest, [lowest], [lowest] * 2]) if lowest == highest else [lowest, highest]
    return [*batch, n_rows, n_columns], draw.like(packed), k


def matrix_diag(draw):
    shape, packed, k = band(draw)
    return [draw.tensor(packed), k, *(draw.choice([-1, draw.near(size)]) for size in shape[-2:]), draw.tensor([])]


def matrix_diag_part(draw):
    shape, _, k = band(draw)
    return [draw.tensor(shape), k, draw.tensor([])]


def matrix_set_diag(draw):
    shape, packed, k = band(draw)
    return [draw.tensor(shape), draw.tensor(packed), k]


def band_family(op, draw_inputs):
    alignments = ["LEFT_LEFT", "LEFT_RIGHT", "RIGHT_LEFT", "RIGHT_RIGHT"]
    family(f"{op}V2")(lambda draw: (draw_inputs(draw), {}))
    family(f"{op}V3")(lambda draw: (draw_inputs(draw), {"align": draw.choice(alignments)}))


band_family("MatrixDiag", matrix_diag)
band_family("MatrixDiagPart", matrix_diag_part)
band_family("MatrixSetDiag", matrix_set_diag)


@family("MatrixSetDiag")
def set_main_diagonal(draw):
    shape = draw.shape(2)
    return [draw.tensor(shape), draw.tensor(draw.like([*shape[:-2], min(shape[-2:])]))], {}


def blocks_and_margins(draw):
    blocks = draw.filled_shape(draw.randint(1, 2))
    return blocks, draw.indices([len(blocks), 2], 2)


@family("SpaceToBatchND")
def space_to_batch(draw):
    blocks, paddings = blocks_and_margins(draw)
    sizes = [block * draw.randint(1, 3) - sum(pair) for block, pair in zip(blocks, paddings.tolist(), strict=True)]
    return [draw.tensor(draw.like([draw.size(), *sizes, *draw.shape(0, 1)])), blocks, paddings], {}


@family("BatchToSpaceND")
def batch_to_space(draw):
    blocks, crops = blocks_and_margins(draw)
    shape = [int(np.prod(blocks)) * draw.size(), *draw.filled_shape(len(blocks) + draw.flag())]
    return [draw.tensor(draw.like(shape)), blocks, crops], {}


def image_of_blocks(draw, powers):
    block = draw.randint(2, 3)
    shape = [size * block**power for size, power in zip(draw.filled_shape(4), powers, strict=True)]
    return [draw.tensor(draw.like(shape))], {"block_size": block}


family("SpaceToDepth")(lambda draw: image_of_blocks(draw, [0, 1, 1, 0]))
family("DepthToSpace")(lambda draw: image_of_blocks(draw, [0, 0, 0, 2]))


@family("TensorScatterAdd TensorScatterMax TensorScatterMin TensorScatterSub TensorScatterUpdate")
def tensor_scatter(draw):
    shape, batch = draw.filled_shape(draw.randint(1, 3)), draw.shape(not draw.rarely(), 2)
    depth = draw.randint(not draw.rarely(), len(shape))
    indices = draw.indices([*batch, depth], min(shape[:depth], default=0))
    return [draw.tensor(shape), indices, draw.tensor(draw.like(batch + shape[depth:]))], {}


@family("ScatterNd")
def scatter_nd(draw):
    (tensor, indices, updates), _ = tensor_scatter(draw)
    return [indices, updates, list(tensor.shape)], {}


@family("UnsortedSegmentMax UnsortedSegmentMin UnsortedSegmentProd UnsortedSegmentSum")
def unsorted_segments(draw):
    ids, n_segments = draw.shape(0, 2), draw.size()
    data = draw.tensor(draw.like(ids + draw.shape(0, 1)))
    return [data, np.asarray(draw.indices(ids, n_segments + 1) - np.int32(1)), draw.near(n_segments)], {}


@family("SegmentMax SegmentMean SegmentMin SegmentProd SegmentSum")
def sorted_segments(draw):
    ids = draw.indices([draw.randint(0, 6)], 4)
    return [draw.tensor(draw.like([len(ids), *draw.shape(0, 2)])), ids if draw.rarely() else np.sort(ids)], {}


def convolution(draw, n_spatial, paddings):
    window, channels, stride = [draw.randint(1, 3) for _ in range(n_spatial)], draw.randint(1, 3), draw.randint(1, 3)
    x = draw.tensor([draw.randint(1, 2), *(size + 1 for size in draw.filled_shape(n_spatial)), draw.near(channels)])
    attrs = {
        "strides": [draw.near(1), *(draw.near(stride) for _ in window), 1],
        "dilations": [1, *(draw.choice([1] * 4 ** (n_spatial - 1) + [2]) for _ in window), 1],
        "padding": draw.choice(paddings),
    }
    if attrs["padding"] == "EXPLICIT":
        attrs["explicit_paddings"] = [0, 0, *(draw.randint(0, 3) for _ in range(2 * n_spatial)), 0, 0]
    return [x, draw.tensor([*window, channels, draw.size()])], attrs


family("Conv2D DepthwiseConv2dNative")(lambda draw: convolution(draw, 2, ["SAME", "VALID", "EXPLICIT"]))
family("Conv3D")(lambda draw: convolution(draw, 3, ["SAME", "VALID"]))
