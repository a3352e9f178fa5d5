"""Ops that known shapes and values leave with nothing to do, or with less."""

from grappler.ops.groups import REDUCTIONS
from grappler.rewrite.conditions import computed
from grappler.rewrite.language import RESULT, Decline, RuleSet, any_of, constants, dtype, op, same_shape, tensors
from grappler.rewrite.rule_set import Answer
from grappler.rewrite.values import PlainShape
from grappler.rewrite.views import Node, Tensor
from grappler.schema.dtypes import BOOL, COMPLEXES, DOUBLE, FLOAT, FLOATS, INT32, INT64, INTEGERS, Array

RULES = RuleSet("constfold")

x, y, z, own_type = tensors("x y z own_type")
axes, paddings, values = constants("axes paddings values")
keeps_shape = same_shape(x, RESULT)
reductions = [getattr(op, name) for name in sorted(REDUCTIONS)]

# These neither move nor change an element if the shape stays. A StridedSlice with a negative stride would.
RULES.add(
    "drop_op_that_keeps_the_shape",
    any_of(op.Reshape(x, y), op.Squeeze(x), op.BroadcastTo(x, y), op.Tile(x, y), op.Slice(x, y, z), op.EnsureShape(x)),
    x,
    where=keeps_shape,
    priority=1,
)
# As a gradient undoes a broadcast that never happened. Whatever the axes, each can only have size 1.
RULES.add("drop_sum_that_keeps_the_shape", op.Reshape(op.Sum(x, y), z), x, where=keeps_shape, priority=2)
RULES.add("drop_whole_slice", op.StridedSlice(x, y, z, 1, shrink_axis_mask=0, new_axis_mask=0), x, where=keeps_shape)
RULES.add("drop_cast_to_own_type", op.Cast(x, SrcT=own_type, DstT=own_type), x)
RULES.add("drop_cast_to_own_type", op.Bitcast(x, T=own_type, type=own_type), x)
RULES.add("drop_split_into_one", any_of(op.Split(y, x, num_split=1), op.SplitV(x, y, z, num_split=1)), x)
RULES.add("drop_reduction_of_nothing", any_of(*(reduce(x, []) for reduce in reductions)), x)
RULES.add("take_constant_choice", any_of(op.Select(True, x, y), op.Select(False, y, x)), x)
RULES.add("take_constant_choice", any_of(op.SelectV2(True, x, y), op.SelectV2(False, y, x)), x, where=keeps_shape)


@RULES.rule(op.Reshape(x, y), where=computed(y) & dtype(y, INT32, INT64))
def fix_target_shape(result_shape: PlainShape) -> Answer:
    """Reshape(x, [batch, 6]) => Reshape(x, [-1, 6]), so that the target need not be computed."""
    if result_shape is None:
        return None
    sizes = [-1 if size is None else size for size in result_shape]
    if sizes.count(-1) > 1 or (-1 in sizes and 0 in sizes) or max(sizes, default=0) >= 2**31:
        return Decline("its target has an unknown shape in more than one dimension")
    return op.Reshape(x, sizes)


@RULES.rule(op.Cast(op.Round(values), DstT=own_type), where=dtype(values, FLOAT, DOUBLE), priority=1)
def round_constant_for_integers(own_type: int) -> Answer:
    """Round differs from Rint only in a zero's sign, which would keep it from being folded, and no integer has."""
    return op.Cast(op.Rint(values), DstT=own_type) if own_type in INTEGERS else None


@RULES.rule(op.Transpose(x, axes))
def drop_identity_transpose(axes: Array) -> Answer:
    return x if axes.ndim == 1 and axes.tolist() == list(range(axes.size)) else None


@RULES.rule(any_of(op.Pad(x, paddings), op.PadV2(x, paddings, y), op.MirrorPad(x, paddings)))
def drop_empty_padding(paddings: Array) -> Answer:
    return None if paddings.any() else x


@RULES.rule(op.ReverseV2(x, axes), name="drop_reversal_of_nothing")
@RULES.rule(any_of(*(reduce(x, axes, keep_dims=True) for reduce in reductions)), name="drop_reduction_of_nothing")
def _if_each_axis_has_size_one(axes: Array, x_shape: PlainShape) -> Answer:
    sizes = x_shape or ()
    return x if all(-len(sizes) <= axis < len(sizes) and sizes[axis] == 1 for axis in axes.flat) else None


for value, like in enumerate((op.ZerosLike, op.OnesLike)):
    RULES.add("fill_known_shape", like(x), value, where=dtype(x, BOOL, INTEGERS, FLOATS, COMPLEXES))


@RULES.visit(op.ConcatV2)
def drop_empty_parts(node: Node) -> Answer:
    """Concat(x, empty, y) => Concat(x, y), and Concat(x) => x."""
    *parts, axis_tensor = node.inputs
    if (axis := axis_tensor.value) is None or axis.ndim:
        return None

    def is_empty(part: Tensor) -> bool:
        value = part.value
        return value is not None and -value.ndim <= int(axis) < value.ndim and value.shape[int(axis)] == 0

    kept = [part for part in parts if not is_empty(part)]
    if len(kept) in (0, len(parts)):
        return None
    return kept[0] if len(kept) == 1 else op.ConcatV2(kept, axis_tensor)
