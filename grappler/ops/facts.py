"""What is known of a tensor before the graph runs."""

from collections.abc import Mapping
from typing import Any, TypeAlias

from grappler.schema import dtypes
from grappler_core.facts import Fact as Fact
from grappler_core.facts import Symbol as Symbol

TRACKED_TYPES = frozenset({dtypes.INT32, dtypes.INT64, dtypes.BOOL})
MAX_TRACKED_ELEMENTS = 64  # a Fact has no `elements` of a larger tensor


class NotModelled(ValueError):
    """A shape rule or an evaluator declines: TensorFlow rejects the inputs, or we do not model this form of the op."""


Dim: TypeAlias = int | Symbol | None  # None: unknown, and not known to equal any other
Shape: TypeAlias = tuple[Dim, ...] | None  # None: unknown rank

# A node's attributes, defaults filled in. A type is its DataType number, a string is bytes, a shape
# is a Shape, and a list is a tuple.
Attrs: TypeAlias = Mapping[str, Any]


UNKNOWN = Fact()
SCALAR = Fact(())
