"""How the axes of an image move from the old layout to the new."""

from collections.abc import Iterable
from typing import NamedTuple

from grappler.ops.facts import Dim, Shape
from grappler.ops.groups import DATA_FORMATS


class Move(NamedTuple):
    rank: int
    to_channels_first: bool

    @property
    def permutation(self) -> list[int]:
        """For each new axis, the old one: what a Transpose into the new layout takes."""
        last = self.rank - 1
        return [0, last, *range(1, last)] if self.to_channels_first else [0, *range(2, self.rank), 1]

    @property
    def back(self) -> "Move":
        return Move(self.rank, not self.to_channels_first)

    @property
    def data_format(self) -> bytes:
        return DATA_FORMATS[self.to_channels_first][self.rank]

    def keeps_order_of(self, axes: Iterable[int]) -> bool:
        """Whether these old axes follow each other in the new layout as they did."""
        new_axis_of = self.back.permutation
        new_axes = [new_axis_of[axis] for axis in sorted(axes)]
        return new_axes == sorted(new_axes)

    def padded(self, shape: tuple[Dim, ...]) -> tuple[Dim, ...]:
        """As broadcasting sees it."""
        return (1,) * (self.rank - len(shape)) + shape

    def as_reshape(self, shape: Shape) -> list[int] | None:
        """The target of a Reshape that does the move, if no element changes its place: [1, C, 1, 1], say."""
        if shape is None:
            return None
        shape = self.padded(shape)
        n_channels, area = (shape[-1], shape[1:-1]) if self.to_channels_first else (shape[1], shape[2:])
        if n_channels != 1 and area.count(1) < len(area):
            return None
        return reshape_target([shape[axis] for axis in self.permutation])


def reshape_target(shape: Iterable[Dim]) -> list[int] | None:
    """None if a Reshape could not work out the unknown sizes."""
    sizes = [size if isinstance(size, int) else -1 for size in shape]
    return sizes if sizes.count(-1) <= 1 and all(size and size < 2**31 for size in sizes) else None
