"""Ops that compute each element from the matching elements of their inputs."""

from collections.abc import Callable
from functools import partial

from grappler.ops.facts import UNKNOWN, Attrs, Dim, Fact, Shape
from grappler.ops.shape_rules.dims import broadcast, merge, merge_all, minus, same_shape
from grappler.ops.shape_rules.elements import TRACKED_DTYPES, fitted, holding, is_trackable, spread
from grappler.ops.shape_rules.operators import ARITHMETIC, PREDICATES, Operator, logical_not
from grappler.ops.shape_rules.table import rule, shaped_like_input
from grappler.schema.dtypes import BOOL, INT32, INT64

shaped_like_input(
    0,
    """
    Abs Acos Acosh Angle Asin Asinh Atan Atanh BesselI0e BesselI1e Bucketize Ceil ClipByValue ComplexAbs Conj Cos
    Cosh Digamma Elu Erf Erfc Erfinv Exp Expm1 FakeQuantWithMinMaxArgs FakeQuantWithMinMaxVars
    FakeQuantWithMinMaxVarsPerChannel Floor Imag Inv Invert IsFinite IsInf IsNan LeakyRelu Lgamma Log Log1p Ndtri
    PopulationCount QuantizeAndDequantizeV2 QuantizeAndDequantizeV3 QuantizeAndDequantizeV4 Real Reciprocal Relu
    Relu6 Rint Round Rsqrt Selu Sigmoid Sign Sin Sinh Softplus Softsign Sqrt Square Tan Tanh
    """,
)
# These kernels compare only the sizes of their inputs, not the shapes.
shaped_like_input(0, "InvGrad ReciprocalGrad RsqrtGrad SigmoidGrad SqrtGrad TanhGrad")


@rule("""
    AccumulateNV2 AddN ApproximateEqual EluGrad LeakyReluGrad Relu6Grad ReluGrad SeluGrad SoftplusGrad SoftsignGrad
""")
def equally_shaped(attrs: Attrs, *inputs: Fact) -> Fact:
    return Fact(merge_all([x.shape for x in inputs]))


@rule("""
    Atan2 BitwiseAnd BitwiseOr BitwiseXor Complex Div DivNoNan Igamma Igammac LeftShift Mod MulNoNan NextAfter
    Polygamma Pow RealDiv RightShift SquaredDifference TruncateDiv TruncateMod Xdivy Xlog1py Xlogy Zeta
""")
def broadcasting(attrs: Attrs, x: Fact, y: Fact) -> Fact:
    return Fact(broadcast(x.shape, y.shape))


def _combined(operator: Callable[..., Dim], shape: Shape, *inputs: Fact) -> Fact:
    if shape is None or not is_trackable(shape):
        return Fact(shape)
    return holding(shape, map(operator, *[spread(x, shape) for x in inputs]))


def arithmetic(operator: Operator, attrs: Attrs, x: Fact, y: Fact) -> Fact:
    shape = broadcast(x.shape, y.shape)
    if x.elements is None and y.elements is None:
        return Fact(shape)
    dtype = attrs["T"]
    return _combined(lambda a, b: fitted(operator(a, b), dtype), shape, x, y)


def predicate(operator: Operator, attrs: Attrs, x: Fact, y: Fact) -> Fact:
    # A lenient Equal answers with a scalar when the shapes turn out not to broadcast.
    if not attrs.get("incompatible_shape_error", True) and not _surely_broadcast(x.shape, y.shape):
        return UNKNOWN
    shape = broadcast(x.shape, y.shape)
    if x.elements is None and y.elements is None:
        return Fact(shape)
    return _combined(operator, shape, x, y)


def _surely_broadcast(a: Shape, b: Shape) -> bool:
    if a is None or b is None:
        return False
    return all(p == 1 or q == 1 or same_shape((p,), (q,)) for p, q in zip(a[::-1], b[::-1], strict=False))


for _op, _operator in ARITHMETIC.items():
    rule(_op)(partial(arithmetic, _operator))
for _op, _operator in PREDICATES.items():
    rule(_op)(partial(predicate, _operator))


@rule("Neg")
def negate(attrs: Attrs, x: Fact) -> Fact:
    if x.elements is None:
        return Fact(x.shape)
    return holding(x.shape, [fitted(minus(0, value), attrs["T"]) for value in x.elements])


@rule("LogicalNot")
def invert(attrs: Attrs, x: Fact) -> Fact:
    return Fact(x.shape) if x.elements is None else holding(x.shape, map(logical_not, x.elements))


@rule("Cast")
def cast(attrs: Attrs, x: Fact) -> Fact:
    source, target = attrs["SrcT"], attrs["DstT"]
    if x.elements is None or target not in TRACKED_DTYPES:
        return Fact(x.shape)
    keeps_symbols = target == INT64 or source == target == INT32  # a size need not fit 32 bits

    def convert(value: Dim) -> Dim:
        if not isinstance(value, int):
            return value if keeps_symbols else None
        return bool(value) if target == BOOL else fitted(int(value), target)

    return holding(x.shape, map(convert, x.elements))


def _choose(condition: Dim, then: Dim, otherwise: Dim) -> Dim:
    if condition is None:
        return then if then == otherwise else None
    return then if condition else otherwise


@rule("Select")
def select(attrs: Attrs, condition: Fact, then: Fact, otherwise: Fact) -> Fact:
    shape = merge(then.shape, otherwise.shape)
    if condition.shape is not None and len(condition.shape) > 1:
        shape = merge(shape, condition.shape)
    if shape is None or (then.elements is None and otherwise.elements is None):
        return Fact(shape)
    if condition.shape is not None and len(condition.shape) == 1:  # it picks rows
        condition = Fact(condition.shape + (1,) * (len(shape) - 1), condition.elements)
    return _combined(_choose, shape, condition, then, otherwise)


@rule("SelectV2")
def select_v2(attrs: Attrs, condition: Fact, then: Fact, otherwise: Fact) -> Fact:
    shape = broadcast(broadcast(then.shape, otherwise.shape), condition.shape)
    if then.elements is None and otherwise.elements is None:
        return Fact(shape)
    return _combined(_choose, shape, condition, then, otherwise)
