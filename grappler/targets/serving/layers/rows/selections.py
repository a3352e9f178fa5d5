"""The nodes that read some of a tensor's rows, and the same selection on another tensor."""

from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np

from grappler.graph.core import Edit, Tensor
from grappler.ops.dims import Dims, n_elements, positive_axis
from grappler.ops.facts import Dim, NotModelled
from grappler.ops.operands import read_integer, read_integers, require
from grappler.ops.slicing import Index, python_index
from grappler.ops.traits import op_set
from grappler.targets.serving.layers.rows.writer import WHOLE, Writer

SELECTING_OPS = op_set("StridedSlice Slice Gather GatherV2")

MIN_ELEMENTS = 256  # with fewer, an op's time does not depend on their number
MAX_GATHERED_ROWS = 8  # of an unknown number, which may be even smaller


@dataclass(frozen=True)
class Selection:
    root: int
    axis: int  # of the root's first input

    def size(self, length: Dim) -> int | None:
        """How many it takes of that many rows."""
        raise NotImplementedError

    def may_take_none(self, length: Dim) -> bool:
        """Of that many rows, though there are some."""
        return self.size(length) is None and not self.suits_one_row

    @property
    def suits_one_row(self) -> bool:
        """Whether it takes the row of a tensor that has only one, which then broadcasts as it did before."""
        return False

    @property
    def is_constant(self) -> bool:
        return True

    def apply(self, writer: Writer, tensor: Tensor, axis: int) -> Tensor:
        """The result has the tensor's rank."""
        raise NotImplementedError

    def finish(self, writer: Writer, selected: Tensor) -> Tensor:
        """The root's value, from that of `apply`."""
        raise NotImplementedError


@dataclass(frozen=True)
class _Subscript(Selection):
    index: Index
    place: int  # of the selection in it

    def size(self, length: Dim) -> int | None:
        if isinstance(entry := self.index[self.place], slice):
            return len(range(length)[entry]) if isinstance(length, int) else None
        return 1

    @property
    def suits_one_row(self) -> bool:
        entry = self.index[self.place]
        return self.size(1) == 1 if isinstance(entry, slice) else entry in (0, -1)

    def apply(self, writer: Writer, tensor: Tensor, axis: int) -> Tensor:
        entry = self.index[self.place]
        # Not x[i:i + 1], which would not fail for lack of that row.
        return writer.subscript(tensor, (*[WHOLE] * axis, entry, *[None] * isinstance(entry, int)))

    def finish(self, writer: Writer, selected: Tensor) -> Tensor:
        before, (entry, *after) = self.index[: self.place], self.index[self.place :]
        if isinstance(entry, slice):
            return writer.subscript(selected, (*before, WHOLE, *after))
        if after[:1] == [None]:
            return writer.subscript(selected, (*before, WHOLE, *after[1:]))
        return writer.subscript(writer.squeeze(selected, self.axis), (*before, *after))


@dataclass(frozen=True)
class _Gather(Selection):
    indices: Tensor
    n_indices: int | None  # None for a scalar
    are_constant: bool

    def size(self, length: Dim) -> int:
        return 1 if self.n_indices is None else self.n_indices

    @property
    def is_constant(self) -> bool:
        return self.are_constant

    def apply(self, writer: Writer, tensor: Tensor, axis: int) -> Tensor:
        indices = writer.reshape(self.indices, writer.constant([1])) if self.n_indices is None else self.indices
        return writer.gather(tensor, indices, axis)

    def finish(self, writer: Writer, selected: Tensor) -> Tensor:
        return writer.squeeze(selected, self.axis) if self.n_indices is None else selected


def selections_of(edit: Edit, node: int) -> list[Selection]:
    """One for each axis along which the node leaves out most rows."""
    if not edit.is_rewritable(node) or (shape := edit.shape(edit.input(node, 0))) is None:
        return []
    if (size := n_elements(shape)) is not None and size < MIN_ELEMENTS:
        return []
    try:
        return list((_gathers if edit.op(node).startswith("Gather") else _subscripts)(edit, node, shape))
    except NotModelled:
        return []


def _gathers(edit: Edit, node: int, shape: Dims) -> Iterator[Selection]:
    _, indices, *rest = edit.inputs(node)
    given, sizes, value = edit.constant(rest[0]) if rest else np.array(0), edit.shape(indices), edit.constant(indices)
    if given is None or sizes is None or len(sizes) > 1 or edit.attrs(node).get("batch_dims"):
        return
    axis, count = positive_axis(read_integer(given), len(shape)), n_elements(sizes)
    if not count or count > (length // 2 if isinstance(length := shape[axis], int) else MAX_GATHERED_ROWS):
        return
    if value is not None and not sizes and value >= 0:
        yield _Subscript(node, axis, (*[WHOLE] * axis, int(value)), axis)
    else:
        yield _Gather(node, axis, indices, count if sizes else None, value is not None)


def _subscripts(edit: Edit, node: int, shape: Dims) -> Iterator[Selection]:
    bounds = [value for tensor in edit.inputs(node)[1:] if (value := edit.constant(tensor)) is not None]
    if len(bounds) < edit.n_inputs(node) - 1:
        return
    if edit.op(node) == "Slice":
        index = _index_of_slice(shape, *map(read_integers, bounds))
    else:
        index = python_index(edit.attrs(node), len(shape), *bounds)
    entries = [(place, entry) for place, entry in enumerate(index) if entry is not None]
    for axis, (place, entry) in enumerate(entries):
        if _takes_few(entry, shape[axis]):
            yield _Subscript(node, axis, index, place)


def _index_of_slice(shape: Dims, starts: list[int], sizes: list[int]) -> Index:
    """Past the end a Slice fails, as an index does and a range does not."""
    require(len(starts) == len(sizes) == len(shape) and min(starts, default=0) >= 0)
    index: list[int | slice | None] = []
    for length, start, size in zip(shape, starts, sizes, strict=True):
        if start == 0 and size in (-1, length):
            index.append(WHOLE)
        elif size == 1:
            index += [start, None]
        else:
            require(isinstance(length, int) and size >= -1 and start + max(size, 0) <= length)
            index.append(slice(start, None if size == -1 else start + size))
    return tuple(index)


def _takes_few(entry: int | slice, length: Dim) -> bool:
    """At most half of the rows. Where their number is unknown, it is taken to be large."""
    if isinstance(entry, int):
        return not isinstance(length, int) or length > 1
    if isinstance(length, int):
        return 0 < len(range(length)[entry]) <= length // 2
    many = 2**30
    return 0 < len(range(many)[entry]) <= many // 2
