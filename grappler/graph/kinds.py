"""A kind of node: an op with its attributes. Each is decoded once, however many nodes share it."""

import math
from functools import cached_property
from typing import NamedTuple

from grappler.graph.signatures import Argument, Signature
from grappler.graph.tensors import MAX_RANK, to_array
from grappler.ops.facts import MAX_TRACKED_ELEMENTS, TRACKED_TYPES, UNKNOWN, Attrs, Fact, Shape
from grappler.schema import dtypes
from grappler.schema.dtypes import Array


class KnownTensor(NamedTuple):
    """Stands for the `value` attribute of a Const that we made."""

    dtype: int
    shape: Shape


class Kind:
    """`n_inputs` is None unless the op is known, each of its attributes is there, of the right type, and no other
    attribute may change its meaning.

    Only then can `attrs` and the types be trusted, and no rewrite touches any other node.
    """

    def __init__(
        self, kind_id: int, op: str, signature: Signature | None, attrs: Attrs | None, is_newer: bool = False
    ) -> None:
        self.id = kind_id
        self.op = op
        self.signature = signature
        self.attrs: Attrs = attrs or {}
        self.n_inputs: int | None = None
        if signature and attrs is not None and not is_newer and attrs.keys() >= signature.attr_fields.keys():
            self.n_inputs = signature.fixed_n_inputs
            if self.n_inputs is None:
                self.n_inputs = len(self.input_types)

    def _expand(self, arguments: tuple[Argument, ...]) -> tuple[int, ...]:
        try:
            return tuple([dtype for argument in arguments for dtype in argument.dtypes(self.attrs)])
        except (KeyError, TypeError, ValueError):
            return ()

    @cached_property
    def input_types(self) -> tuple[int, ...]:
        return self._expand(self.signature.inputs) if self.signature else ()

    @cached_property
    def output_types(self) -> tuple[int, ...]:
        """Empty if they are unknown."""
        return self._expand(self.signature.outputs) if self.signature else ()

    def output_type(self, port: int) -> int:
        types = self.output_types
        return types[port] if port < len(types) else dtypes.INVALID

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

    def ports_of(self, output: str) -> range:
        """The ports of the output argument of this name; none if they are unknown."""
        start = 0
        for argument in self.signature.outputs if self.signature else ():
            n_tensors = len(self._expand((argument,))) if argument.is_list else 1
            if argument.name == output:
                return range(start, start + n_tensors)
            start += n_tensors
        return range(0)

    def output_suffix(self, port: int) -> str:
        """`:output:index`, as a function body refers to this port."""
        for argument in self.signature.outputs if self.signature else ():
            if port in (ports := self.ports_of(argument.name)):
                return f":{argument.name}:{port - ports.start}"
        raise IndexError(f"{self.op} has no output {port}")
