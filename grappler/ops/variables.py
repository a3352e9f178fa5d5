"""Ops that read and update variables. None tracks values, since a later update changes them."""

from grappler.ops.facts import UNKNOWN, Attrs, Fact
from grappler.ops.table import always_shaped, shape_rule, shaped_like_input

# The output is a reference to the variable.
shaped_like_input(
    0,
    """
    ApplyAdadelta ApplyAdagrad ApplyAdam ApplyCenteredRMSProp ApplyFtrl ApplyGradientDescent ApplyMomentum
    ApplyProximalAdagrad ApplyProximalGradientDescent ApplyRMSProp AssignAdd AssignSub ScatterAdd ScatterDiv
    ScatterMax ScatterMin ScatterMul ScatterNdAdd ScatterNdSub ScatterNdUpdate ScatterSub ScatterUpdate
    SparseApplyAdagrad SparseApplyFtrl SparseApplyMomentum
    """,
)
always_shaped([()], "CountUpTo IsVariableInitialized VarIsInitializedOp")


@shape_rule("Assign")
def assign(attrs: Attrs, variable: Fact, value: Fact) -> Fact:
    """The output is a reference, read later: the value's shape holds only until the next unchecked Assign."""
    return Fact(variable.shape) if attrs["validate_shape"] else UNKNOWN


@shape_rule("VarHandleOp")
def variable_handle(attrs: Attrs) -> Fact:
    return Fact((), None, attrs["shape"])


@shape_rule("ReadVariableOp")
def read_variable(attrs: Attrs, handle: Fact) -> Fact:
    return Fact(handle.content)
