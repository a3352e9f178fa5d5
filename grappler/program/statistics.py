"""A batch's statistics, and the writes that keep moving averages of them."""

from collections.abc import Container, Iterator

from grappler.ops.groups import ADDS, ASSIGNS, DECREMENTS, DIVISIONS, FUSED_BATCH_NORMS
from grappler.ops.traits import VARIABLES, op_set
from grappler.program.activations import Activation, Value
from grappler.program.noise import RESHAPES
from grappler.program.scalars import Scalars
from grappler.schema.dtypes import Array

MAX_NODES_SEARCHED = 24  # between a statistic and the reduction that it comes from

INCREMENTS = op_set("AssignAdd AssignAddVariableOp")
WRITES = ASSIGNS | INCREMENTS | DECREMENTS
ROOTS = op_set("Rsqrt Sqrt")
GIVEN_MOMENTS = {"BatchNormWithGlobalNormalization": 2, **dict.fromkeys(FUSED_BATCH_NORMS, 4)}  # the variance's slot

_READS = RESHAPES | {"ReadVariableOp", "Assign", "AssignAdd", "AssignSub"}
_REDUCTIONS = op_set("Mean Sum Min Max")
_ARITHMETIC = ADDS | DIVISIONS | op_set("Sub Mul DivNoNan Square Pow Sqrt Minimum Maximum Relu")
_DEVIATIONS = op_set("Sub SquaredDifference Square Abs Cast")


def computed_writes(top: Activation, among: Array | None = None) -> Iterator[Value]:
    """Most writes only initialize or restore a variable, and those need no closer look."""
    return (write for write in top.find(WRITES, among) if write.input(1).origin().op not in ("Const", "RestoreV2"))


def variable_of(value: Value) -> Value | None:
    """The variable that a tensor is the handle or the value of. In a frozen graph, that is a constant."""
    origin = value.origin(_READS)
    return origin if origin.op in VARIABLES or (origin.op == "Const" and origin.attrs["value"].shape) else None


def reductions_behind(value: Value, through: Container[str] = RESHAPES) -> Iterator[Value]:
    """Those over the first axis, with nothing but arithmetic after them."""
    queue = [value]
    for node in queue:
        if node.op in _REDUCTIONS:
            if (axes := node.input(1).array) is None or 0 not in axes.ravel().tolist():
                return
            yield node
        elif node.op in _ARITHMETIC and len(queue) < MAX_NODES_SEARCHED:
            queue += [operand.origin(through) for operand in node.inputs]


def batch_behind(value: Value) -> Value | None:
    """The tensor that this is a statistic of, over the batch."""
    if value.op in FUSED_BATCH_NORMS:
        return value.input(0).origin() if value.port in (1, 2) else None
    if (reduction := next(reductions_behind(value), None)) is None:
        return None
    batch = reduction.input(0).origin(_DEVIATIONS)
    return None if variable_of(batch) else batch


def is_variance(value: Value) -> bool:
    squares = (node.input(0).origin({"Cast"}).op for node in reductions_behind(value))
    return any(op in ("Square", "SquaredDifference") for op in squares) and batch_behind(value) is not None


def centre_of(variance: Value) -> Value | None:
    """m, in the mean of (x - m) ** 2."""
    deviations = (node.input(0).origin({"Cast", "Square"}) for node in reductions_behind(variance))
    deviation = next((node for node in deviations if node.op in ("Sub", "SquaredDifference")), None)
    centre = deviation.input(1).origin(RESHAPES) if deviation else None
    return centre if centre and batch_behind(centre) else None


def variance_under(root: Value, scalars: Scalars) -> Value | None:
    """The batch's variance in sqrt(variance + epsilon)."""
    total = root.input(0).origin(RESHAPES)
    operands = [scalars.origin(operand, RESHAPES) for operand in total.inputs] if total.op in ADDS else []
    return next(filter(is_variance, operands), None)


def is_per_example(norm: Value) -> bool:
    """Whether a fused norm is a layer, instance or group norm: these first move the batch into the channels."""
    source = norm.input(0).origin({"Cast"})
    if source.op not in ("Reshape", "Transpose", "ExpandDims"):
        return False
    given = source.input(1).origin()
    if given.op == "ConcatV2":
        given = given.input(0).origin()
    first = given.input(0).array if given.op == "Pack" else given.array
    if first is None or not first.size:
        return False
    return bool(first.flat[0] != 0 if source.op == "Transpose" else first.flat[0] == (source.op == "Reshape"))


def averaged_by(write: Value, scalars: Scalars) -> list[Value]:
    """The statistics that the write blends into its variable: one, or one for each tower."""
    return [statistic for statistic in blended_in(write, scalars) if batch_behind(statistic)]


def blended_in(write: Value, scalars: Scalars) -> list[Value]:
    """What the write keeps a moving average of, be it a statistic or not. Its rate may be among them."""
    if (variable := variable_of(write.input(0))) is None:
        return []
    value = scalars.origin(write.input(1), {"Cast"})
    if write.op not in ASSIGNS:
        news = _steps_towards(value, variable, write.op in INCREMENTS)
    elif value.op in ADDS or value.op == "Sub":
        news = _blended(value, variable)
    else:  # a fused norm can do the blending itself
        news = [value] if _unscaled(value, scalars).op in FUSED_BATCH_NORMS else []
    return [part for new in news for part in _of_towers(new, scalars)]


def _factors(value: Value) -> list[Value]:
    value = value.origin({"Cast"})
    return [operand.origin({"Cast"}) for operand in value.inputs] if value.op == "Mul" else []


def _steps_towards(step: Value, variable: Value, is_added: bool) -> list[Value]:
    """`new` in (variable - new) * rate, or if the step is added in (new - variable) * rate."""
    differences = [factor.inputs[:: -1 if is_added else 1] for factor in _factors(step) if factor.op == "Sub"]
    return [new for old, new in differences if variable_of(old) == variable]


def _blended(total: Value, variable: Value) -> list[Value]:
    for old, new in (total.inputs, total.inputs[::-1]) if total.op in ADDS else (total.inputs,):
        if variable_of(old) == variable:
            return _steps_towards(new, variable, total.op in ADDS)
        if total.op in ADDS and variable in map(variable_of, _factors(old)):
            return _factors(new)
    return []


def _unscaled(value: Value, scalars: Scalars) -> Value:
    """A fused norm's variance may have Bessel's correction taken off, or put on."""
    value = scalars.origin(value, RESHAPES)
    if value.op == "Mul" or value.op in DIVISIONS:
        operands = (scalars.origin(operand, RESHAPES) for operand in value.inputs)
        return next((operand for operand in operands if operand.op in FUSED_BATCH_NORMS), value)
    return value


def _of_towers(value: Value, scalars: Scalars) -> list[Value]:
    value = _unscaled(value, scalars)
    if value.op in ("Mean", "Mul", *DIVISIONS):
        joined = value.input(0).origin()
        if joined.op in (("Pack", "ConcatV2") if value.op == "Mean" else ("AddN",)):
            parts = [_unscaled(part, scalars) for part in joined.inputs[: joined.attrs["N"]]]
            if all(map(batch_behind, parts)):
                return parts
    return [value]


def debiased_by(write: Value) -> Value | None:
    """The biased average, if the write sets its variable to biased / (1 - decay ** step)."""
    quotient = write.input(1).origin()
    if write.op in DECREMENTS and quotient.op == "Sub":
        quotient = quotient.input(1).origin()
    if quotient.op not in DIVISIONS or (divisor := quotient.input(1).origin({"Cast"})).op != "Sub":
        return None
    return variable_of(quotient.input(0)) if divisor.input(1).origin().op == "Pow" else None
