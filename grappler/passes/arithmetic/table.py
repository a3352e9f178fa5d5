"""The table that every family of rules registers in."""

from grappler.rewrite.rules import RuleTable

RULES = RuleTable()
