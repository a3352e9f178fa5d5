"""The table that every family of rules registers in."""

from grappler.passes.base.rules import RuleTable

RULES = RuleTable()
