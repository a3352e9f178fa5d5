"""Mathematical functions, spelled with more common ones."""

from grappler.rewrite.language import RuleSet, op, tensors
from grappler.rewrite.runner import RulePass

(x,) = tensors("x")

_ERFC = RuleSet("lower_erfc")
_ERFC.add("spell_out_erfc", op.Erfc(x), 1 - op.Erf(x), exact=False)
ERFC = RulePass(_ERFC)
