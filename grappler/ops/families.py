"""Every family of ops, and the two questions that they answer: what is known of an op's outputs, and what they are."""

from collections.abc import Sequence

import numpy as np

from grappler.errors import checks_itself
from grappler.ops import (  # noqa: F401  (importing a family registers its ops)
    binary,
    blocks,
    casts,
    containers,
    convolution,
    creation,
    diagonals,
    einsum,
    forwarding,
    images,
    indexing,
    joining,
    layers,
    linalg,
    reductions,
    reshaping,
    scattering,
    seeds,
    shape_queries,
    slicing,
    sparse,
    strings,
    unary,
    variables,
)
from grappler.ops.costs import PRODUCTS, count_flops
from grappler.ops.facts import Attrs, Fact, NotModelled
from grappler.ops.operands import is_integral
from grappler.ops.table import EVALUATORS, EXACT_IF, SHAPE_RULES, SLOWNESS
from grappler.schema.dtypes import Array

__all__ = ["EVALUATORS", "EXACT_IF", "MAX_OPERATIONS", "SHAPE_RULES", "evaluate", "infer", "is_affordable", "is_exact"]

MAX_OPERATIONS = 1 << 32  # of one evaluation: a fraction of a second
_SLOWNESS_OF_INTEGERS = 32  # numpy multiplies integer matrices without BLAS

# Python and numpy refuse most of what TensorFlow refuses: an axis out of range, unequal lengths, a stride of zero.
_REFUSALS = (NotModelled, ValueError, IndexError, ArithmeticError)
# No graph causes these, since a node gets here only with all its attributes and inputs. Users lose only a rewrite.
_BUGS = (KeyError, TypeError)


def infer(op: str, attrs: Attrs, inputs: Sequence[Fact]) -> list[Fact]:
    """What is known of the op's first outputs. Nothing is known of those past the end of the list."""
    if (rule := SHAPE_RULES.get(op)) is None:
        return []
    try:
        outputs = rule(attrs, *inputs)
    except _REFUSALS:
        return []
    except _BUGS:
        if checks_itself():
            raise
        return []
    return [outputs] if isinstance(outputs, Fact) else outputs


def is_affordable(op: str, attrs: Attrs, inputs: Sequence[Array]) -> bool:
    """Whether the work is within MAX_OPERATIONS. Most ops take little more than reading their data does."""
    if op not in PRODUCTS:
        return op not in SLOWNESS or SLOWNESS[op] * sum([x.size for x in inputs]) <= MAX_OPERATIONS
    outputs = infer(op, attrs, [Fact(x.shape) for x in inputs])
    n_operations = count_flops(op, attrs, [x.shape for x in inputs], outputs[0].shape) if outputs else None
    slowness = SLOWNESS.get(op, _SLOWNESS_OF_INTEGERS if is_integral(inputs[0]) else 1)
    return (n_operations or 0) * slowness <= MAX_OPERATIONS


@np.errstate(all="ignore")
def evaluate(op: str, attrs: Attrs, inputs: Sequence[Array]) -> list[Array] | None:
    """The op's outputs, which may be read-only views of its inputs. See `is_exact` for their last bits.

    None for an op or dtype that we do not compute, where TensorFlow raises, where its answer depends on the platform,
    and unless it `is_affordable`. The caller bounds the size of the output, which `infer` predicts.
    """
    if (evaluator := EVALUATORS.get(op)) is None or not is_affordable(op, attrs, inputs):
        return None
    try:
        return evaluator(attrs, *inputs)
    except _REFUSALS:
        return None
    except _BUGS:
        if checks_itself():
            raise
        return None


@np.errstate(all="ignore")
def is_exact(op: str, inputs: Sequence[Array]) -> bool:
    """Whether `evaluate`, if it answers, gives the very bits that TensorFlow gives."""
    return op not in EXACT_IF or EXACT_IF[op](*inputs)
