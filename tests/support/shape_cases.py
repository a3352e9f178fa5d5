"""Valid calls of the ops that have a shape rule, where no evaluator can give the answer."""

import numpy as np
import tensorflow as tf

from support.op_calls import call


def floats(*shape):
    return np.linspace(0.2, 0.8, int(np.prod(shape)), dtype=np.float32).reshape(shape)


def longs(values):
    return np.array(values, np.int64)


def each(ops, *inputs, **attrs):
    return [call(op, *inputs, **attrs) for op in ops.split()]


MATRIX, VECTOR, IMAGES, VOLUMES = floats(2, 3), floats(3), floats(2, 7, 6, 3), floats(2, 5, 6, 4, 3)
WORDS = np.array([[b"12", b"34", b"56"], [b"78", b"90", b"11"]], object)
FLOAT = tf.float32


def forwarding():
    yield from each("DebugGradientIdentity DeepCopy GuaranteeConst", [[1, 2]])
    yield from each("CheckNumerics CheckNumericsV2", MATRIX, message="")
    yield call("Print", MATRIX, (1,), first_n=0)
    yield call("EnsureShape", MATRIX, shape=[None, 3])
    yield call("LoopCond", True)
    yield call("Identity", call("Switch", [1, 2], True)[1])
    yield call("Exit", call("NextIteration", call("Enter", [1, 2], frame_name="loop")))
    yield call("Identity", call("RefIdentity", call("RefSwitch", variable(MATRIX), False)))
    entered = call("RefEnter", variable(MATRIX), frame_name="loop")
    yield call("Identity", call("RefExit", call("RefNextIteration", entered)))


def elementwise():
    yield from each(
        """
        BesselI0e BesselI1e Digamma Elu Erf Erfc Erfinv FakeQuantWithMinMaxArgs Lgamma Ndtri Selu Softplus Softsign
        L2Loss LogSoftmax Softmax RandomShuffle
        """,
        MATRIX,
    )
    yield from each("Angle ComplexAbs", MATRIX.astype(np.complex64))
    yield from each("Igamma Igammac NextAfter Polygamma Xdivy Xlog1py Xlogy Zeta", floats(2, 1), VECTOR)
    yield from each(
        """
        ApproximateEqual EluGrad InvGrad LeakyReluGrad ReciprocalGrad Relu6Grad ReluGrad RsqrtGrad SeluGrad
        SigmoidGrad SoftplusGrad SoftsignGrad SqrtGrad TanhGrad
        """,
        MATRIX,
        MATRIX,
    )
    yield from each(
        "ClipByValue FakeQuantWithMinMaxVars QuantizeAndDequantizeV2 QuantizeAndDequantizeV4", MATRIX, 0.0, 1.0
    )
    yield call("QuantizeAndDequantizeV3", MATRIX, 0.0, 1.0, 8)
    yield call("FakeQuantWithMinMaxVarsPerChannel", MATRIX, -VECTOR, VECTOR)
    yield call("AccumulateNV2", (MATRIX, MATRIX), shape=[2, 3])
    yield call("Bucketize", MATRIX, boundaries=[0.5])
    yield call("PopulationCount", [1, 2])
    for other in (VECTOR, floats(2), 1.0):
        yield from each("Equal NotEqual", MATRIX, other, incompatible_shape_error=False)


def creation():
    seed, key, counter = [1, 2], np.ones(1, np.uint64), np.ones(2, np.uint64)
    yield from each("Empty RandomStandardNormal RandomUniform TruncatedNormal", [2, 3], dtype=FLOAT)
    yield from each("StatelessRandomNormal StatelessRandomUniform StatelessTruncatedNormal", [2, 3], seed)
    yield from each(
        "StatelessRandomNormalV2 StatelessRandomUniformV2 StatelessTruncatedNormalV2", [2, 3], key, counter, 1
    )
    yield call("StatelessRandomUniformIntV2", [2, 3], key, counter, 1, 0, 9)
    yield call("StatelessRandomUniformInt", [2, 3], seed, 0, 9)
    yield call("RandomUniformInt", [2, 3], 0, 9)
    yield call("ParameterizedTruncatedNormal", [2, 3], 0.0, 1.0, -1.0, 1.0)
    yield from each("RandomGamma RandomPoissonV2", [4], MATRIX)
    yield call("Multinomial", MATRIX, 4)
    yield call("StatelessMultinomial", MATRIX, 4, seed)
    yield call("StatelessRandomGetKeyCounter", seed)
    yield from each("StatelessRandomGetAlg Timestamp")
    yield call("LinSpace", 0.0, 1.0, 5)
    sampling = {"num_true": 1, "num_sampled": 3, "unique": True, "range_max": 9}
    yield from each("LogUniformCandidateSampler UniformCandidateSampler", longs([[1], [2]]), **sampling)


def movement():
    for source, target in [((0, 0), [0, -1]), ((0, 4, 5), [0, -1]), ((0, 3), [0, 7]), ((2, 0, 3), [-1, 0])]:
        yield call("Reshape", floats(*source), target)
    yield call("ConjugateTranspose", [[1, 2, 3]], [1, 0])
    yield call("Reverse", MATRIX, [True, False])
    yield call("ReverseSequence", MATRIX, [1, 2], seq_dim=1)
    yield call("Roll", MATRIX, 1, 0)
    yield call("SpaceToBatchND", IMAGES, [2, 3], [[1, 0], [0, 0]])
    yield call("BatchToSpaceND", floats(12, 4, 2, 3), [2, 3], [[1, 0], [0, 2]])
    yield call("TensorStridedSliceUpdate", MATRIX, [0], [1], [1], floats(1, 3))
    yield call("DynamicPartition", MATRIX, [0, 2], num_partitions=3)
    yield call("ParallelDynamicStitch", ([0, 2], 1), (MATRIX, VECTOR))


def indexing():
    scatters = "TensorScatterAdd TensorScatterMax TensorScatterMin TensorScatterSub TensorScatterUpdate"
    yield from each(scatters, MATRIX, [[1]], floats(1, 3))
    yield call("ScatterNd", [[1]], floats(1, 3), [4, 3])
    yield from each("LowerBound UpperBound", MATRIX, floats(2, 5))
    yield from each("SegmentMax SegmentMean SegmentMin SegmentProd SegmentSum", MATRIX, [0, 3])
    for kind in ("Mean", "SqrtN", "Sum"):
        yield call(f"SparseSegment{kind}", MATRIX, [0, 1], [0, 3])
        yield from each(f"SparseSegment{kind}Grad SparseSegment{kind}WithNumSegments", MATRIX, [0, 1], [0, 1], 5)
    unsorted = "UnsortedSegmentMax UnsortedSegmentMin UnsortedSegmentProd UnsortedSegmentSum"
    yield from each(unsorted, floats(2, 1, 3), [[0], [3]], 5)
    yield call("Bincount", [1, 1], 4, floats(2))
    yield call("UniqueWithCounts", [1, 1, 2])
    yield call("TopKV2", MATRIX, 1)
    yield call("InTopK", MATRIX, [0, 1], k=1)
    yield call("InTopKV2", MATRIX, [0, 1], 1)
    yield from each("CumulativeLogsumexp EuclideanNorm", MATRIX, 1)


def linear_algebra():
    squares = np.tile(np.eye(3, dtype=np.float32), (2, 1, 1))
    yield from each("Cholesky MatrixDeterminant MatrixInverse", squares)
    yield from each("Diag MatrixDiag", MATRIX)
    yield call("MatrixSetDiag", squares, MATRIX)
    yield from each("MatrixSetDiagV2 MatrixSetDiagV3", squares, MATRIX, 0)
    yield call("SparseMatMul", MATRIX, floats(4, 3), transpose_b=True)
    yield call("Einsum", (floats(2, 3, 4), floats(4, 5, 6)), equation="abc,cde->abde")
    yield call("Einsum", (floats(1, 3, 2, 4), floats(5, 1, 1, 4, 6)), equation="...ab,...bc->c...a")
    yield call("Einsum", (squares,), equation="abb->b")
    spectrum = floats(2, 4, 4, 6).astype(np.complex64)
    yield from each("FFT FFT2D FFT3D IFFT IFFT2D IFFT3D", spectrum)
    for suffix, lengths in {"": [4], "2D": [2, 4], "3D": [4, 2, 4]}.items():
        yield call(f"RFFT{suffix}", spectrum.real, lengths)
        yield call(f"IRFFT{suffix}", spectrum, lengths)
    yield call("RFFT", floats(2, 0), [4])


def windows():
    filters, pooled = floats(3, 2, 3, 4), floats(2, 4, 3, 3)
    for padding in ("SAME", "VALID"):
        for stride in (1, 2):
            window = {"strides": [1, stride, stride, 1], "padding": padding}
            yield from each("Conv2D DepthwiseConv2dNative", IMAGES, filters, **window)
            yield from each("AvgPool MaxPool MaxPoolWithArgmax", IMAGES, ksize=[1, 3, 2, 1], **window)
            yield call("MaxPoolV2", IMAGES, [1, 3, 2, 1], window["strides"], padding=padding)
            window = {"strides": [1, stride, 1, stride, 1], "padding": padding}
            yield call("Conv3D", VOLUMES, floats(2, 3, 1, 3, 4), **window)
            yield from each("AvgPool3D MaxPool3D", VOLUMES, ksize=[1, 2, 3, 1, 1], **window)
    unit = {"strides": [1, 1, 1, 1]}
    yield call("Conv2D", IMAGES, floats(1, 1, 1, 6), padding="VALID", **unit)
    yield call("Conv2D", IMAGES, filters, padding="VALID", dilations=[1, 2, 3, 1], **unit)
    yield call("Conv2D", IMAGES, filters, padding="EXPLICIT", explicit_paddings=[0, 0, 1, 1, 0, 3, 0, 0], **unit)

    window = {"strides": [1, 2, 2, 1], "padding": "SAME"}
    for op, gradient in {"Conv2D": floats(2, 4, 3, 4), "DepthwiseConv2dNative": floats(2, 4, 3, 12)}.items():
        yield call(f"{op}BackpropInput", list(IMAGES.shape), filters, gradient, **window)
        yield call(f"{op}BackpropFilter", IMAGES, list(filters.shape), gradient, **window)
    yield call("Conv2DBackpropInput", [7, 6], filters, floats(2, 4, 3, 4), **window)
    yield call("AvgPoolGrad", list(IMAGES.shape), pooled, ksize=[1, 2, 2, 1], **window)
    yield call("MaxPoolGrad", IMAGES, pooled, pooled, ksize=[1, 2, 2, 1], **window)

    window, pooled = {"strides": [1, 2, 2, 2, 1], "padding": "SAME"}, floats(2, 3, 3, 2, 3)
    yield call("Conv3DBackpropInputV2", list(VOLUMES.shape), floats(2, 2, 2, 3, 3), pooled, **window)
    yield call("Conv3DBackpropFilterV2", VOLUMES, [2, 2, 2, 3, 3], pooled, **window)
    yield call("AvgPool3DGrad", list(VOLUMES.shape), pooled, ksize=[1, 2, 2, 2, 1], **window)
    yield call("MaxPool3DGrad", VOLUMES, pooled, pooled, ksize=[1, 2, 2, 2, 1], **window)


def layers():
    for data_format, per_channel in {"NHWC": [VECTOR] * 4, "NCHW": [floats(7)] * 4}.items():
        for is_training in (False, True):
            attrs = {"data_format": data_format, "is_training": is_training}
            yield from each("FusedBatchNorm FusedBatchNormV2 FusedBatchNormV3", IMAGES, *per_channel, **attrs)
    yield from each("FusedBatchNormGrad FusedBatchNormGradV2", IMAGES, IMAGES, VECTOR, VECTOR, VECTOR)
    yield call("FusedBatchNormGradV3", IMAGES, IMAGES, VECTOR, VECTOR, VECTOR, VECTOR)
    yield call("BiasAddV1", MATRIX, VECTOR)
    yield call("LRN", IMAGES)
    yield call("LRNGrad", IMAGES, IMAGES, IMAGES)
    yield call("SoftmaxCrossEntropyWithLogits", floats(1, 3), MATRIX)
    yield call("SparseSoftmaxCrossEntropyWithLogits", MATRIX, [0, 1])


def images():
    boxes = floats(5, 4)
    yield from each("AdjustContrastv2 AdjustHue AdjustSaturation", IMAGES, 0.5)
    yield from each("HSVToRGB RGBToHSV", IMAGES)
    yield from each(
        "ResizeArea ResizeBicubic ResizeBilinear ResizeNearestNeighbor ResizeNearestNeighborGrad", IMAGES, [4, 5]
    )
    yield from each("ResizeBicubicGrad ResizeBilinearGrad", floats(2, 4, 5, 3), IMAGES)
    yield call("CropAndResize", IMAGES, boxes, [0] * 5, [4, 2])
    yield from each("DepthToSpace SpaceToDepth", floats(3, 4, 6, 8), block_size=2)
    yield call("NonMaxSuppression", boxes, floats(5), 3)
    yield call("NonMaxSuppressionV2", boxes, floats(5), 3, 0.5)
    yield call("NonMaxSuppressionV3", boxes, floats(5), 3, 0.5, 0.0)
    for kind in ("Jpeg", "Png"):
        yield call(f"Decode{kind}", call(f"Encode{kind}", np.zeros((4, 5, 3), np.uint8)), channels=3)


def variable(value):
    return call("Assign", call("VariableV2", shape=value.shape, dtype=tf.as_dtype(value.dtype)), value)


def variables():
    def optimizer(op, n_slots, *rest):
        return call(op, *[variable(MATRIX) for _ in range(n_slots)], *rest)

    rate, row = 0.5, floats(1, 3)
    yield from each("AssignAdd AssignSub", variable(MATRIX), MATRIX)
    yield from each(
        "ScatterAdd ScatterDiv ScatterMax ScatterMin ScatterMul ScatterSub ScatterUpdate", variable(MATRIX), [1], row
    )
    yield from each("ScatterNdAdd ScatterNdSub ScatterNdUpdate", variable(MATRIX), [[1]], row)
    yield call("IsVariableInitialized", variable(MATRIX))
    yield call("CountUpTo", variable(longs(0)), limit=3)
    yield optimizer("ApplyAdadelta", 3, rate, rate, rate, MATRIX)
    yield optimizer("ApplyAdagrad", 2, rate, MATRIX)
    yield optimizer("ApplyAdam", 3, *[rate] * 6, MATRIX)
    yield optimizer("ApplyCenteredRMSProp", 4, *[rate] * 4, MATRIX)
    yield optimizer("ApplyFtrl", 3, MATRIX, rate, rate, rate, -rate)
    yield optimizer("ApplyGradientDescent", 1, rate, MATRIX)
    yield optimizer("ApplyMomentum", 2, rate, MATRIX, rate)
    yield optimizer("ApplyProximalAdagrad", 2, rate, rate, rate, MATRIX)
    yield optimizer("ApplyProximalGradientDescent", 1, rate, rate, rate, MATRIX)
    yield optimizer("ApplyRMSProp", 3, *[rate] * 4, MATRIX)
    yield optimizer("SparseApplyAdagrad", 2, rate, row, [1])
    yield optimizer("SparseApplyFtrl", 3, row, [1], rate, rate, rate, -rate)
    yield optimizer("SparseApplyMomentum", 2, rate, row, [1], rate)

    handle = call("VarHandleOp", dtype=FLOAT, shape=[2, None, 6, 3], shared_name="weights")
    assigned = (call("AssignVariableOp", handle, IMAGES),)
    yield from each("VarIsInitializedOp VariableShape", handle, after=assigned)
    yield call("ReadVariableOp", handle, dtype=FLOAT, after=assigned)
    yield from each("ResourceGather ResourceGatherNd", handle, [[1], [0]], dtype=FLOAT, after=assigned)
    yield call("ResourceGather", handle, [[1], [0]], dtype=FLOAT, batch_dims=1, after=assigned)


def lists():
    of_floats = {"element_dtype": FLOAT}
    reserved = call("TensorListSetItem", call("TensorListReserve", [-1, 3], 2, **of_floats), 0, MATRIX)
    pushed = call("TensorListPushBack", call("EmptyTensorList", [2, 3], -1, **of_floats), MATRIX)
    # The new item need not be shaped like those that the list was made from.
    replaced = call("TensorListSetItem", call("TensorListFromTensor", floats(1, 5), -1), 0, MATRIX)
    for handle in (reserved, call("TensorListResize", pushed, 2), replaced):
        yield call("TensorListGetItem", handle, 0, -1, **of_floats)
        yield call("TensorListGather", handle, [0, 0, 0], [2, -1], **of_floats)
    yield call("TensorListStack", reserved, [2, -1], num_elements=2, **of_floats)
    yield call("TensorListPopBack", pushed, -1, **of_floats)
    yield call("TensorListLength", call("TensorListScatterV2", MATRIX, [0, 1], [3], 2))

    array = call("TensorArrayV3", 3, dtype=FLOAT, element_shape=[3])
    flow = call("TensorArrayScatterV3", array, [0, 1], MATRIX, call("TensorArrayWriteV3", array, 2, VECTOR, array[1]))
    yield call("TensorArrayReadV3", array, 0, flow, dtype=FLOAT)
    yield call("TensorArrayGatherV3", array, [0, 2], flow, dtype=FLOAT)
    yield call("TensorArraySizeV3", array, flow)
    yield call("StackPushV2", call("StackV2", -1, elem_type=FLOAT), MATRIX)


def streams():
    types = {"component_types": [FLOAT]}
    for kind in ("FIFO", "PaddingFIFO", "RandomShuffle"):
        queue = call(f"{kind}QueueV2", shapes=[[3]], **types)
        filled = (call("QueueEnqueueManyV2", queue, (MATRIX,)),)
        yield call("QueueDequeueV2", queue, after=filled, **types)
        yield from each("QueueDequeueManyV2 QueueDequeueUpToV2", queue, 2, after=filled, **types)
    yield call("QueueSizeV2", queue)

    structure = {"output_types": [FLOAT], "output_shapes": [[None, 3]]}
    iterator = call("IteratorV2", shared_name="", container="", **structure)
    made = (call("MakeIterator", call("TensorDataset", (MATRIX,), output_shapes=[[2, 3]]), iterator),)
    yield from each("IteratorGetNext IteratorGetNextSync", iterator, after=made, **structure)
    yield call("IteratorToStringHandle", iterator)
    yield call("OptionalGetValue", call("OptionalFromValue", (MATRIX,)), **structure)
    yield call("OptionalHasValue", call("OptionalNone"))

    types = {"key_dtype": tf.string, "value_dtype": FLOAT}
    for table in each("HashTableV2 MutableHashTableV2", **types):
        filled = (call("LookupTableImportV2", table, WORDS[0], VECTOR),)
        yield call("LookupTableFindV2", table, WORDS, 0.0, after=filled)
    yield call("LookupTableSizeV2", table)


def sparse():
    indices, values, shape = longs([[0, 1], [3, 2], [3, 4]]), VECTOR, longs([4, 6])
    yield call("SparseToDense", indices, shape, values, 0.0)
    yield call("SparseReshape", indices, shape, longs([2, -1, 3]))
    yield call("SparseReorder", indices, values, shape)
    yield call("SparseFillEmptyRows", indices, values, shape, 0.0)
    yield call("SparseTensorDenseMatMul", indices, values, shape, floats(6, 5))
    yield call("DenseToDenseSetOperation", [[1, 2]], [[2, 3]], set_operation="union")
    yield call("RaggedRange", 0, [2, 3], 1)
    for dense_shape in (-1, [-1, 5, -1]):
        splits = (longs([0, 0, 2]),)
        yield call("RaggedTensorToTensor", longs(dense_shape), MATRIX, 0.0, splits, row_partition_types=["ROW_SPLITS"])


def strings():
    yield from each("DecodeBase64 EncodeBase64 StringLength StringLower StringStrip StringToNumber StringUpper", WORDS)
    yield from each("StringToHashBucket StringToHashBucketFast", WORDS, num_buckets=3)
    yield call("StringToHashBucketStrong", WORDS, num_buckets=3, key=[1, 2])
    yield call("AsString", MATRIX)
    yield call("RegexFullMatch", WORDS, b"1")
    yield call("RegexReplace", WORDS, b"1", b"2")
    yield call("StaticRegexFullMatch", WORDS, pattern="1")
    yield call("StaticRegexReplace", WORDS, pattern="1", rewrite="2")
    yield from each("StringSplit StringSplitV2", WORDS[0], b"1")
    yield call("StringJoin", (b"a", WORDS, WORDS))
    yield call("StringJoin", (b"a", b"b"))
    yield from (call("ReduceJoin", WORDS, axes) for axes in (1, [], [1, 0]))
    yield call("DecodeRaw", WORDS, out_type=tf.uint8)
    yield call("StringFormat", (MATRIX,))
    yield call("ShardedFilename", b"a", 0, 1)
    yield call("ShardedFilespec", b"a", 1)
    yield call("ImageSummary", b"a", IMAGES)
    yield call("MergeSummary", (call("HistogramSummary", b"a", MATRIX), call("ScalarSummary", b"b", 1.0)))

    examples, none = np.array([b"", b""], object), np.array([], object)
    types = {"sparse_types": [FLOAT, tf.int64], "dense_shapes": [[3]]}
    yield call("ParseExample", examples, none, (b"a", b"b"), (b"c",), (VECTOR,), **types)
    types["num_sparse"] = 2
    ragged = {"ragged_value_types": [], "ragged_split_types": []}
    yield call("ParseExampleV2", examples, none, [b"a", b"b"], [b"c"], none, (VECTOR,), **types, **ragged)
    yield call("ParseSingleExample", b"", (VECTOR,), sparse_keys=["a", "b"], dense_keys=["c"], **types)


_FAMILIES = (
    *(forwarding, elementwise, creation, movement, indexing, linear_algebra, windows),
    *(layers, images, variables, lists, streams, sparse, strings),
)
CASES = [case for family in _FAMILIES for case in family()]


def channels_first():
    """Calls that no CPU kernel runs, so that only TensorFlow's inferred shapes can check them."""
    window = {"strides": [1, 1, 2, 2], "padding": "VALID", "data_format": "NCHW"}
    yield from each("Conv2D DepthwiseConv2dNative", floats(2, 3, 7, 6), floats(3, 2, 3, 4), **window)
    yield from each("AvgPool MaxPool", IMAGES, ksize=[1, 1, 3, 2], **window)
    yield call("Conv2DBackpropInput", [7, 6], floats(3, 2, 3, 4), floats(2, 4, 3, 3), **window)
    yield from each("DepthToSpace SpaceToDepth", floats(3, 8, 4, 6), block_size=2, data_format="NCHW")
    window = {"strides": [1, 1, 2, 1, 2], "padding": "SAME", "data_format": "NCDHW"}
    yield call("Conv3D", VOLUMES, floats(2, 3, 1, 5, 4), **window)
    yield from each("AvgPool3D MaxPool3D", VOLUMES, ksize=[1, 1, 3, 2, 1], **window)
