"""Ops that are alike, for the rules that treat them so."""

from grappler.ops.traits import op_set

ADDS = op_set("Add AddV2")
DIVISIONS = op_set("Div RealDiv")
REDUCTIONS = op_set("Sum Prod Mean Min Max Any All")
BIAS_ADDS = op_set("BiasAdd BiasAddV1")
PRODUCTS = op_set("MatMul BatchMatMul BatchMatMulV2 BatchMatMulV3 Einsum")
FUSED_BATCH_NORMS = op_set("FusedBatchNorm FusedBatchNormV2 FusedBatchNormV3")

ASSIGNS = op_set("Assign AssignVariableOp")
DECREMENTS = op_set("AssignSub AssignSubVariableOp")
VARIABLE_READS = op_set("""ReadVariableOp ResourceGather ResourceGatherNd VariableShape VarIsInitializedOp
    IsVariableInitialized DisableCopyOnRead""")

SPLIT_SLOTS = {"Split": (1, 0), "SplitV": (0, 2)}  # of the value and of the axis

# Each element of the output comes from the matching elements of the inputs, which may broadcast.
ELEMENTWISE = op_set("""
    Identity Snapshot StopGradient Cast ZerosLike OnesLike Relu Relu6 LeakyRelu Elu Selu Sigmoid Tanh Softplus Softsign
    Abs Neg Sign Square Sqrt Rsqrt Reciprocal Exp Expm1 Log Log1p Erf Erfc Sin Cos Floor Ceil Round Rint LogicalNot
    Add AddV2 AddN Sub Mul MulNoNan Div RealDiv DivNoNan FloorDiv FloorMod Pow Maximum Minimum SquaredDifference
    Equal NotEqual Less LessEqual Greater GreaterEqual LogicalAnd LogicalOr SelectV2 ClipByValue
    FakeQuantWithMinMaxArgs FakeQuantWithMinMaxVars
    ReluGrad Relu6Grad LeakyReluGrad EluGrad SeluGrad SigmoidGrad TanhGrad SoftplusGrad SqrtGrad RsqrtGrad
""")

# By whether the channels come first, and by rank.
DATA_FORMATS = {False: {4: b"NHWC", 5: b"NDHWC"}, True: {4: b"NCHW", 5: b"NCDHW"}}
CHANNELS_FIRST = {name: is_first for is_first, by_rank in DATA_FORMATS.items() for name in by_rank.values()}
