"""Pure ops computed with numpy, as TensorFlow's CPU kernels compute them."""

from collections.abc import Sequence

import numpy as np

from grappler.ops.evaluators import (  # noqa: F401  (importing a family registers its evaluators)
    binary,
    casts,
    creation,
    indexing,
    joining,
    linalg,
    reductions,
    reshaping,
    shape_queries,
    slicing,
    unary,
)
from grappler.ops.evaluators.table import EVALUATORS
from grappler.ops.facts import Attrs
from grappler.schema.dtypes import Array

__all__ = ["EVALUATORS", "evaluate"]


@np.errstate(all="ignore")
def evaluate(op: str, attrs: Attrs, inputs: Sequence[Array]) -> list[Array] | None:
    """The op's outputs, which may be read-only views of its inputs. Floats may differ in the last bits.

    None for an op or dtype that we do not compute, where TensorFlow raises, and where its answer depends on the
    platform. The caller bounds the size of the output, which the op's shape rule predicts.
    """
    evaluator = EVALUATORS.get(op)
    if evaluator is None:
        return None
    try:
        return evaluator(attrs, *inputs)
    except (ValueError, IndexError, TypeError, OverflowError):  # numpy refuses most of what TensorFlow refuses
        return None
