"""A kind of node: an op with its attributes. Each is decoded once, however many nodes share it."""

import math
from typing import NamedTuple

from grappler.graph.signatures import Signature
from grappler.graph.tensors import MAX_RANK, to_array
from grappler.ops.facts import MAX_TRACKED_ELEMENTS, TRACKED_TYPES, UNKNOWN, Fact, Shape
from grappler.schema.dtypes import Array
from grappler_core import kinds as core
from grappler_core.caching import cached_property


class KnownTensor(NamedTuple):
    """Stands for the `value` attribute of a Const that we made."""

    dtype: int
    shape: Shape


class Kind(core.Kind[Signature]):
    @cached_property
    def value(self) -> Array | None:
        """A Const's value, if we can compute with it."""
        tensor = self.attrs["value"] if self.op == "Const" and self.n_inputs == 0 else None
        return to_array(tensor) if tensor is not None and tensor.dtype == self.attrs["dtype"] else None

    @cached_property
    def fact(self) -> Fact:
        """Of a well-formed Const."""
        tensor = self.attrs["value"]
        if tensor.shape is None or None in tensor.shape or len(tensor.shape) > MAX_RANK:
            return UNKNOWN
        if tensor.dtype in TRACKED_TYPES and math.prod(tensor.shape) <= MAX_TRACKED_ELEMENTS and self.value is not None:
            return Fact(tensor.shape, tuple(map(int, self.value.ravel().tolist())))
        return Fact(tensor.shape)
