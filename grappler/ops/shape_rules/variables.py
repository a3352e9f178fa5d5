"""Ops that read and update variables. None tracks values, since a later update changes them."""

from grappler.ops.facts import UNKNOWN, Attrs, Fact
from grappler.ops.shape_rules.table import always_shaped, rule, shaped_like_input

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


@rule("Assign")
def assign(attrs: Attrs, variable: Fact, value: Fact) -> Fact:
    """The output is a reference, read later: the value's shape holds only until the next unchecked Assign."""
    return Fact(variable.shape) if attrs["validate_shape"] else UNKNOWN


@rule("VarHandleOp")
def variable_handle(attrs: Attrs) -> Fact:
    return Fact((), None, attrs["shape"])


@rule("ReadVariableOp")
def read_variable(attrs: Attrs, handle: Fact) -> Fact:
    return Fact(handle.content)
