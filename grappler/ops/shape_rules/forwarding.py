"""Ops that hand their inputs on."""

from grappler.ops.facts import Attrs, Fact
from grappler.ops.shape_rules.dims import merge
from grappler.ops.shape_rules.table import rule, shaped_like_input

# Without values: a constant in place of these would lose their effect.
shaped_like_input(0, "CheckNumerics CheckNumericsV2 Print")


@rule("""
    DebugGradientIdentity DeepCopy Enter Exit GuaranteeConst Identity LoopCond NextIteration PreventGradient
    RefEnter RefExit RefIdentity RefNextIteration Snapshot StopGradient
""")
def identity(attrs: Attrs, x: Fact) -> Fact:
    return x


@rule("IdentityN")
def identity_n(attrs: Attrs, *inputs: Fact) -> list[Fact]:
    return list(inputs)


@rule("Switch RefSwitch")
def switch(attrs: Attrs, data: Fact, predicate: Fact) -> list[Fact]:
    return [data, data]


@rule("EnsureShape")
def ensure_shape(attrs: Attrs, x: Fact) -> Fact:
    return Fact(merge(x.shape, attrs["shape"]), x.elements, x.content)
