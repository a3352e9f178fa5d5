"""Matches a pattern at one tensor and rewrites nothing, for a pass that looks into a function's body."""

from typing import Any

from grappler.graph.core import Edit
from grappler.rewrite.expressions import Expression
from grappler.rewrite.patterns import FILLING_OPS, UNIFORM_OPS, Step, compile_pattern
from grappler.rewrite.views import Tensor
from grappler_core import match
from grappler_core.sieve import Sieve


class _Looker(match.Matcher):
    def visit(self, owner: Any, edit: Edit, node: int) -> None:
        """With no site, the match ends at its last step, and the probe returns its registers."""


def find(pattern: Expression, tensor: Tensor) -> dict[Expression, Tensor] | None:
    """The tensor of each variable and subpattern, if `tensor` is what the pattern stands for."""
    source = tensor._source
    for case in compile_pattern(pattern, ()):
        if tensor.node.op in case.root.op.names and tensor.port == case.registers[0].port:
            steps = [*case.steps, Step(match.VISIT, 0)]
            compiled = match.Pattern(None, case.outline(), tensor.port, steps, len(case.registers))
            looker = _Looker(source.edit.catalog, Sieve([], []), UNIFORM_OPS, FILLING_OPS)
            if (miss := looker.probe(source.edit, compiled, tensor.node.index)) and miss[0] == len(case.steps):
                return {part: Tensor(source, *miss[1][register]) for part, register in case.places.items()}
    return None
