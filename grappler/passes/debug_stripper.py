"""Removes assertions, numeric checks and printing. Off by default: a model that failed a check now goes on."""

from grappler.rewrite.rules import Outcome, Replace, RuleEdit, RuleTable

RULES = RuleTable()
run = RULES.run


@RULES.rule("Assert", "PrintV2")
def strip_statement(edit: RuleEdit, node: int) -> Outcome:
    """Assert(x, ...) => a NoOp, which still waits for the side effects and the branch behind its inputs."""
    return Replace(edit.catalog.kind("NoOp"), [])


@RULES.rule("CheckNumerics", "CheckNumericsV2", "Print")
def strip_inspection(edit: RuleEdit, node: int) -> Outcome:
    """Print(x, ...) => Identity(x)."""
    return Replace(edit.catalog.kind("Identity", T=edit.attrs(node)["T"]), [edit.input(node, 0)])
