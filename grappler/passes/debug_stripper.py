"""Removes assertions, numeric checks and printing. Off by default: a model that failed a check now goes on."""

from grappler.rewrite.language import RuleSet, any_of, op, tensors
from grappler.rewrite.rule_set import Answer
from grappler.rewrite.runner import RulePass
from grappler.rewrite.views import Node

RULES = RuleSet("debug_stripper")
run = RulePass(RULES).run

(x,) = tensors("x")
RULES.add("strip_inspection", any_of(op.CheckNumerics(x), op.CheckNumericsV2(x)), op.Identity(x))


@RULES.visit(op.Print)
def strip_inspection(node: Node) -> Answer:
    return op.Identity(node.inputs[0])


@RULES.visit(op.Assert, op.PrintV2)
def strip_statement(_node: Node) -> Answer:
    """The NoOp still waits for the side effects and the branch behind the inputs."""
    return op.NoOp()
