"""Ops that hand their inputs on."""

from grappler.ops.dims import merge
from grappler.ops.facts import Attrs, Fact
from grappler.ops.operands import ANY
from grappler.ops.table import evaluator, shape_rule, shaped_like_input
from grappler.schema.dtypes import STRING, Array

# Without values: a constant in place of these would lose their effect.
shaped_like_input(0, "CheckNumerics CheckNumericsV2 Print")


@shape_rule("""
    DebugGradientIdentity DeepCopy Enter Exit GuaranteeConst Identity LoopCond NextIteration PreventGradient
    RefEnter RefExit RefIdentity RefNextIteration Snapshot StopGradient
""")
def identity(attrs: Attrs, x: Fact) -> Fact:
    return x


@shape_rule("IdentityN")
def identity_n(attrs: Attrs, *inputs: Fact) -> list[Fact]:
    return list(inputs)


@evaluator("Identity IdentityN PreventGradient StopGradient")
@evaluator("Snapshot", ANY - {STRING})
def compute_identity(attrs: Attrs, *inputs: Array) -> list[Array]:
    return list(inputs)


@shape_rule("Switch RefSwitch")
def switch(attrs: Attrs, data: Fact, predicate: Fact) -> list[Fact]:
    return [data, data]


@shape_rule("EnsureShape")
def ensure_shape(attrs: Attrs, x: Fact) -> Fact:
    return Fact(merge(x.shape, attrs["shape"]), x.elements, x.content)
