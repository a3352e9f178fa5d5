"""A reduction of all axes of a tensor of unknown rank, and its gradient, without counting the axes at run time."""

from grappler.ops.groups import REDUCTIONS
from grappler.rewrite.expressions import Expression
from grappler.rewrite.language import RuleSet, any_of, dtype, op, shared, tensors
from grappler.rewrite.runner import RulePass
from grappler.schema.dtypes import FLOATS, INT32

RULES = RuleSet("shape")
x, y, z = tensors("x y z")


# Functions, since a subpattern that is used twice must be one node, and equal nodes may not be merged yet.
def _rank() -> Expression:
    return shared(op.Rank(x))


def _all_axes() -> Expression:
    return shared(op.Range(0, _rank(), 1))


axes, shape = _all_axes(), shared(op.Shape(x))
ones = shared(op.Fill(shared(op.Shape(axes)), 1))

RULES.add("count_axes", op.Size(shape, out_type=INT32), op.Rank(x))
RULES.add("drop_wrapping_of_axes", op.FloorMod(axes + _rank(), _rank()), axes)
RULES.add("drop_overwritten_stitch", op.DynamicStitch([_all_axes(), axes], [y, z]), z)

# The kernel flattens its input too, so the terms keep their order. The result is now known to be a scalar.
for reduce in (getattr(op, name) for name in sorted(REDUCTIONS)):
    RULES.add("reduce_flattened", reduce(x, axes, keep_dims=False), reduce(op.Reshape(x, [-1]), 0))

divisor = any_of(ones, op.Maximum(ones, 1))
RULES.add(
    "fill_instead_of_tiling",
    op.Tile(op.Reshape(y, ones), any_of(op.FloorDiv(shape, divisor), op.Div(shape, divisor))),
    op.Fill(shape, op.Reshape(y, [])),
    where=dtype(y, FLOATS),
)

UNKNOWN_RANKS = RulePass(RULES)
