"""Algebraic identities, one rule each. Those that may change a float result need --aggressive."""

from grappler.passes.arithmetic import unary  # noqa: F401  (importing a family registers its rules)
from grappler.passes.arithmetic.table import RULES

run = RULES.run
