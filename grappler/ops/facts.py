"""What is known of a tensor before the graph runs."""

from collections.abc import Mapping
from typing import Any, NamedTuple, TypeAlias

from grappler.schema import dtypes

TRACKED_TYPES = frozenset({dtypes.INT32, dtypes.INT64, dtypes.BOOL})
MAX_TRACKED_ELEMENTS = 64


class NotModelled(ValueError):
    """A shape rule or an evaluator declines: TensorFlow rejects the inputs, or we do not model this form of the op."""


class Symbol:
    """The unknown size of one dimension, so never negative. The same Symbol is the same size."""

    __slots__ = ()


Dim: TypeAlias = int | Symbol | None  # None: unknown, and not known to equal any other
Shape: TypeAlias = tuple[Dim, ...] | None  # None: unknown rank

# A node's attributes, defaults filled in. A type is its DataType number, a string is bytes, a shape
# is a Shape, and a list is a tuple.
Attrs: TypeAlias = Mapping[str, Any]


class Fact(NamedTuple):
    """Holds for every run in which the tensor is computed without an error."""

    shape: Shape = None
    # The values of an int32, int64 or bool tensor in row-major order, as far as they are known; true is 1. Only
    # where the shape is fully known and holds at most MAX_TRACKED_ELEMENTS.
    elements: tuple[Dim, ...] | None = None
    # For a handle: the shape of the variable, or of each item of the list or array, behind it.
    content: Shape = None


UNKNOWN = Fact()
SCALAR = Fact(())
