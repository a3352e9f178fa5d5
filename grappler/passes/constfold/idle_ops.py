"""Ops that known shapes and values leave with nothing to do, or with less."""

import math

import numpy as np

from grappler.ops.dims import is_known, same_shape
from grappler.ops.facts import Shape
from grappler.rewrite.rules import MAX_GROWTH_BYTES, Decline, Forward, Outcome, Replace, RuleEdit, RuleTable
from grappler.schema import dtypes
from grappler_core import ordering
from grappler_core.flags import CONST

RULES = RuleTable()

_REDUCTIONS = ("Sum", "Prod", "Mean", "Min", "Max", "Any", "All")


def _forward_if_shape_stays(edit: RuleEdit, node: int) -> Outcome:
    source = edit.input(node, 0)
    before, after = edit.shape(source), edit.shape((node, 0))
    if same_shape(before, after):
        return Forward(source)
    return None if is_known(before) and is_known(after) else Decline("an unknown shape hides whether it does anything")


@RULES.rule("Reshape", "Squeeze", "BroadcastTo", "Tile", "Slice", "EnsureShape")
def drop_op_that_keeps_the_shape(edit: RuleEdit, node: int) -> Outcome:
    """Op(x, ...) => x: these ops neither move nor change an element if the shape stays."""
    return _forward_if_shape_stays(edit, node)


@RULES.rule("StridedSlice")
def drop_whole_slice(edit: RuleEdit, node: int) -> Outcome:
    """x[:, :] => x. With a negative stride the shape stays too."""
    strides, attrs = edit.fact(edit.input(node, 3)).elements, edit.attrs(node)
    if attrs["shrink_axis_mask"] or attrs["new_axis_mask"] or strides is None or any(stride != 1 for stride in strides):
        return None
    return _forward_if_shape_stays(edit, node)


@RULES.rule("Reshape")
def fix_target_shape(edit: RuleEdit, node: int) -> Outcome:
    """Reshape(x, [batch, 6]) => Reshape(x, [-1, 6]), so that the target need not be computed."""
    source, target = edit.inputs(node)
    if edit.has(target[0], CONST) or (shape := edit.shape((node, 0))) is None:
        return None
    if edit.attrs(node)["Tshape"] not in (dtypes.INT32, dtypes.INT64):
        return Decline("its target is of a type that Reshape does not take")
    sizes = [size if isinstance(size, int) else -1 for size in shape]
    if sizes.count(-1) > 1 or (-1 in sizes and 0 in sizes) or max(sizes, default=0) >= 2**31:
        return Decline("its target has an unknown shape in more than one dimension")
    constant = ordering.add_constant(edit, "/shape", np.array(sizes, dtypes.to_numpy(edit.attrs(node)["Tshape"])), node)
    return Replace(edit.kind(node), [source, constant])


@RULES.rule("Transpose")
def drop_identity_transpose(edit: RuleEdit, node: int) -> Outcome:
    """Transpose(x, [0, 1, ...]) => x."""
    source, permutation = edit.inputs(node)
    axes = edit.constant(permutation)
    return Forward(source) if axes is not None and axes.ndim == 1 and axes.tolist() == list(range(axes.size)) else None


@RULES.rule("Cast", "Bitcast")
def drop_cast_to_own_type(edit: RuleEdit, node: int) -> Outcome:
    """Cast(x: T, T) => x."""
    kind = edit.kind(node)
    return Forward(edit.input(node, 0)) if kind.input_types == kind.output_types else None


@RULES.rule("Pad", "PadV2", "MirrorPad")
def drop_empty_padding(edit: RuleEdit, node: int) -> Outcome:
    """Pad(x, 0) => x."""
    paddings = edit.constant(edit.input(node, 1))
    return Forward(edit.input(node, 0)) if paddings is not None and not paddings.any() else None


@RULES.rule("ReverseV2")
def drop_reversal_of_nothing(edit: RuleEdit, node: int) -> Outcome:
    """Reverse(x, axes) => x, if each of the axes has size 1."""
    source, axes = edit.inputs(node)
    return Forward(source) if _all_have_size_one(edit, edit.shape(source), axes) else None


@RULES.rule(*_REDUCTIONS)
def drop_reduction_of_nothing(edit: RuleEdit, node: int) -> Outcome:
    """Sum(x, []) => x, and likewise over axes of size 1 that are kept."""
    source, axes = edit.inputs(node)
    if edit.fact(axes).elements == () or (
        edit.attrs(node)["keep_dims"] and _all_have_size_one(edit, edit.shape(source), axes)
    ):
        return Forward(source)
    return None


def _all_have_size_one(edit: RuleEdit, shape: Shape, axes: tuple[int, int]) -> bool:
    elements = edit.fact(axes).elements
    if elements is None or shape is None:
        return elements == ()
    return all(isinstance(axis, int) and -len(shape) <= axis < len(shape) and shape[axis] == 1 for axis in elements)


@RULES.rule("Split", "SplitV")
def drop_split_into_one(edit: RuleEdit, node: int) -> Outcome:
    """Split(x, 1) => x."""
    return Forward(edit.input(node, int(edit.op(node) == "Split"))) if edit.attrs(node)["num_split"] == 1 else None


@RULES.rule("ConcatV2")
def drop_empty_parts(edit: RuleEdit, node: int) -> Outcome:
    """Concat(x, empty, y) => Concat(x, y), and Concat(x) => x."""
    *parts, axis_tensor = edit.inputs(node)
    axis = edit.constant(axis_tensor)
    if axis is None or axis.ndim or not any(edit.has(part, CONST) for part, _ in parts):
        return None

    def is_empty(part: tuple[int, int]) -> bool:
        value = edit.constant(part)
        return value is not None and -value.ndim <= int(axis) < value.ndim and value.shape[int(axis)] == 0

    kept = [part for part in parts if not is_empty(part)]
    if len(kept) == 1:
        return Forward(kept[0])
    return (
        Replace(edit.catalog.modified(edit.kind(node), N=len(kept)), [*kept, axis_tensor])
        if 1 < len(kept) < len(parts)
        else None
    )


@RULES.rule("Select", "SelectV2", after=["Const"])
def take_constant_choice(edit: RuleEdit, node: int) -> Outcome:
    """Select(true, x, y) => x."""
    condition, *choices = edit.inputs(node)
    value = edit.constant(condition)
    if value is None or not value.size or value.any() != value.all():
        return None
    chosen = choices[0] if value.any() else choices[1]
    if edit.op(node) == "SelectV2" and not same_shape(edit.shape(chosen), edit.shape((node, 0))):
        return Decline("the choice may be broadcast")
    return Forward(chosen)


@RULES.rule("ZerosLike", "OnesLike")
def fill_known_shape(edit: RuleEdit, node: int) -> Outcome:
    """ZerosLike(x) => a constant, if the shape of x is known."""
    dtype, shape = edit.attrs(node)["T"], edit.shape((node, 0))
    if (numpy_type := dtypes.to_numpy(dtype)) is None or dtype == dtypes.STRING:
        return None
    if shape is None or not is_known(shape):
        return Decline("its input has an unknown shape")
    sizes = [size for size in shape if isinstance(size, int)]
    if math.prod(sizes) * numpy_type.itemsize > MAX_GROWTH_BYTES:
        return Decline(f"its value would grow the file by more than {MAX_GROWTH_BYTES} bytes")
    return Replace(edit.catalog.constant(np.full(sizes, edit.op(node) == "OnesLike", numpy_type)), [])
