"""What a replacement is made for: the tensors of a match, and how they hang together."""

from collections.abc import Callable, Collection, Iterator
from dataclasses import dataclass
from typing import Any, NamedTuple

from grappler.graph.kinds import Kind
from grappler.rewrite.expressions import Expression, Variable
from grappler.schema.dtypes import INVALID

AS_BOUND = -1


class Operand(NamedTuple):
    """A place of the scene, or past those a new node."""

    place: int
    port: int = AS_BOUND


@dataclass
class Place:
    """One tensor of a match. Place 0 is the root's, and a parent comes before its inputs."""

    parent: int | None  # None for the root, and for a tensor from elsewhere in the graph
    slot: int
    dtype: int
    kind: Kind | None = None  # of a node that the match looks into, so that its inputs have places too
    repeats: int | None = None  # the earlier place that stands for this one
    is_shared: bool = False
    is_literal: bool = False
    # The attributes that the pattern asks for. None if it is no pattern's, and hands on none of its attributes.
    mentioned: Collection[str] | None = None


@dataclass
class Scene:
    places: list[Place]
    locate: Callable[[Expression], tuple[Operand, int] | None]  # with its dtype; None for an expression that is new
    attribute: Callable[[Variable], Any]  # the value that the variable is bound to
    max_constant_bytes: float  # more than this is never within the growth budget
    is_trained: bool  # gradients have to survive

    @property
    def root(self) -> Kind:
        assert self.places[0].kind is not None
        return self.places[0].kind

    @property
    def is_well_typed(self) -> bool:
        """Whether each node is given the types that it takes. If not, the model is at fault, and no rule."""
        for place in self.places:
            if place.parent is not None and (reader := self.places[place.parent].kind) is not None:
                taken = reader.input_types[place.slot]
                if place.dtype not in (taken, INVALID) or (place.kind and taken not in place.kind.output_types):
                    return False
        return True

    def first_of(self, index: int) -> int:
        return index if (first := self.places[index].repeats) is None else first

    def inputs_of(self, index: int) -> Iterator[int]:
        return (other for other, place in enumerate(self.places) if place.parent == index)
