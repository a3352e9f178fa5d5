"""Ops that are alike, for the rules that treat them so."""

from grappler.ops.traits import op_set

ADDS = op_set("Add AddV2")
DIVISIONS = op_set("Div RealDiv")
REDUCTIONS = op_set("Sum Prod Mean Min Max Any All")
