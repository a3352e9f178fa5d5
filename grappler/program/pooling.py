"""Numbers that are pooled from many elements of the data, known by where they flow and not by how they are spelt."""

from collections.abc import Callable, Container

from grappler.ops.groups import ADDS, DIVISIONS
from grappler.ops.traits import INPUTS, op_set
from grappler.program import statistics
from grappler.program.activations import Value
from grappler.program.noise import RESHAPES, may_be_setting
from grappler.program.scalars import CHOICES, Scalars, condition_of

MAX_FORMULA_NODES = 64

POOLS = op_set("Mean Sum Min Max Prod EuclideanNorm")

_FORMULA_OPS = ADDS.union(
    DIVISIONS,
    op_set("""Sub Mul DivNoNan MulNoNan AddN BiasAdd Neg Abs Square SquaredDifference Pow Sqrt Rsqrt Reciprocal Inv
    Exp Log Log1p Floor FloorDiv Maximum Minimum Relu ClipByValue Transpose Pack ConcatV2"""),
)
_SIZES = op_set("Shape ShapeN Size Rank OnesLike ZerosLike")
_PARTS = op_set("StridedSlice Slice Unpack GatherV2")


def terms_of(value: Value, scalars: Scalars, is_term: Callable[[Value], bool]) -> list[Value]:
    """What the data enter the value's formula through: the tensors that are terms, or that are no arithmetic."""
    queue, terms = [scalars.origin(value, RESHAPES)], []
    for node in queue:
        if _is_fixed(node):
            continue
        operands = _operands(node) if len(queue) < MAX_FORMULA_NODES and not is_term(node) else []
        if not operands:
            terms.append(node)
        origins = dict.fromkeys(scalars.origin(operand, RESHAPES) for operand in operands)
        queue += [origin for origin in origins if origin not in queue]
    return terms


def _is_fixed(node: Value) -> bool:
    """Whether it is the same for all data of one shape."""
    if node.op in INPUTS:
        return may_be_setting(node) and node.attrs["shape"] is not None
    return node.op == "Const" or node.op in _SIZES or statistics.variable_of(node) is not None


def _operands(node: Value) -> list[Value]:
    if node.op in CHOICES:
        return choice[1] if (choice := condition_of(node)) else []
    if node.op in POOLS or node.op in _PARTS:
        return node.inputs[:1]
    return node.inputs if node.op in _FORMULA_OPS else []


def pools_behind(value: Value, scalars: Scalars) -> list[Value]:
    """The reductions of the data that the value is a formula of. Empty if the data also enter it unreduced."""
    terms = terms_of(value, scalars, is_pool)
    if not all(map(is_pool, terms)):
        return []
    return [pool for pool in terms if takes_data(pool, scalars)]


def takes_data(value: Value, scalars: Scalars) -> bool:
    return bool(terms_of(value, scalars, lambda _: False))


def is_pool(node: Value) -> bool:
    return node.op in POOLS


def axes_of(pool: Value) -> list[int]:
    """Empty unless they are constant."""
    return [] if (axes := pool.input(1).array) is None else list(axes.ravel().tolist())


def spans_batch(pool: Value) -> bool:
    axes = axes_of(pool)
    if 0 in axes or min(axes, default=0) >= 0:
        return 0 in axes
    shape = pool.activation.links.shape(pool.input(0).tensor)
    return shape is not None and -len(shape) in axes


def pooled_by(pool: Value) -> Value:
    """x, in the mean of x, of x * x or of (x - m) ** 2."""
    return pool.input(0).origin(RESHAPES | {"Sub", "SquaredDifference", "Square", "Abs", "Pow", "Mul"})


def is_applied(statistic: Value, scalars: Scalars, among: Container[Value] | None = None) -> bool:
    """Whether arithmetic brings it together with unreduced data again, as a norm does."""
    queue = [statistic]
    for value in queue:
        for reader, _ in value.readers(RESHAPES):
            if reader in queue or len(queue) >= MAX_FORMULA_NODES or (among is not None and reader not in among):
                continue
            if reader.op in statistics.GIVEN_MOMENTS:
                return True
            if reader.op in _FORMULA_OPS or reader.op in CHOICES:
                if not all(map(is_pool, terms_of(reader, scalars, is_pool))):
                    return True
                queue.append(reader)
    return False
