"""Algebraic identities, one rule each. Those that may change a float result need --aggressive.

No rule adds to the number of nodes, and none undoes another.
"""

from grappler.passes.arithmetic import (  # noqa: F401  (importing a family registers its rules)
    casts,
    constants,
    joining,
    logic,
    powers,
    regrouping,
    reshaping,
    transposes,
    unary,
)
from grappler.passes.arithmetic.table import RULES
from grappler.rewrite.runner import RulePass

run = RulePass(RULES).run
