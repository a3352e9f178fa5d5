"""Finds the nodes above a selection whose other rows nothing needs."""

import heapq
from collections import defaultdict
from dataclasses import dataclass, field
from typing import NamedTuple

from grappler.graph.core import Edit, Tensor
from grappler.ops.dims import Dims, n_elements, with_dim, without_dim
from grappler.ops.facts import Dim
from grappler.ops.groups import PRODUCTS
from grappler.ops.traits import op_set
from grappler.targets.serving.layers.rows.axes import WINDOWED_OPS, Rows, sources_of
from grappler.targets.serving.layers.rows.selections import Selection
from grappler_core import ordering

_LAYERS = PRODUCTS | op_set("Conv2D Conv3D DepthwiseConv2dNative")
_VIEWS = op_set("Reshape Squeeze ExpandDims Identity StopGradient StridedSlice")  # they save next to no time


class Cut(NamedTuple):
    """A tensor that stays whole, and from which the selection is taken."""

    tensor: Tensor
    rows: Rows


@dataclass
class Step:
    """A node that will compute only the selected rows."""

    rows: Rows
    shape: Dims  # with all rows
    sources: dict[int, Rows]  # by input slot
    sizes: list[int] | None = None  # for a Reshape: its new target, if a constant will do
    shape_readers: list[int] = field(default_factory=list)  # they go on giving the whole tensor's shape
    measure: Cut | None = None  # one that has as many rows as the node, if any is known to


class _Obstacle(Exception):
    """These nodes have to stay whole."""

    def __init__(self, *nodes: int) -> None:
        self.nodes = nodes


def find_region(edit: Edit, selection: Selection) -> "Region":
    whole: set[int] = set()
    while True:
        try:
            return Region(edit, selection, whole)
        except _Obstacle as obstacle:
            whole.update(obstacle.nodes)


class Region:
    """Made in one sweep from the selection upwards, in which each node comes after all its consumers."""

    def __init__(self, edit: Edit, selection: Selection, whole: set[int]) -> None:
        self._edit, self._selection, self._whole = edit, selection, whole
        self.steps: dict[int, Step] = {}  # consumers first
        self.cuts: set[Cut] = set()
        self.unused: set[int] = set()  # nodes that only computed the targets of Reshapes
        self._wanted: dict[int, dict[tuple[int, int], Cut]] = defaultdict(dict)  # by producer, then (consumer, slot)
        self._unread: set[tuple[int, int]] = set()  # as (consumer, slot)
        self._mergers: dict[int, set[int]] = defaultdict(set)  # the Reshapes because of which a node's rows are merged
        self._shared: set[int] = set()  # nodes that get a copy, and stay for their other readers
        self._pending: list[int] = []

        self._want(selection.root, 0, Rows(selection.axis))
        last = None
        while self._pending:
            if (node := -heapq.heappop(self._pending)) != last:
                self._visit(last := node)
        for node, step in reversed(self.steps.items()):
            self._measure(node, step)

    @property
    def pays(self) -> bool:
        """Each cut takes a copy, as an elementwise op does."""
        ops = [self._edit.op(node) for node in self.steps]
        n_copies = sum(not self._edit.is_constant(cut.tensor[0]) for cut in self.cuts)
        return not _LAYERS.isdisjoint(ops) or sum(op not in _VIEWS for op in ops) >= max(n_copies, 1)

    def _want(self, consumer: int, slot: int, rows: Rows) -> None:
        tensor = self._edit.input(consumer, slot)
        self._wanted[tensor[0]][consumer, slot] = Cut(tensor, rows)
        if rows.merged:
            is_merged_here = not self.steps[consumer].rows.merged
            self._mergers[tensor[0]] |= {consumer} if is_merged_here else self._mergers[consumer]
        heapq.heappush(self._pending, -tensor[0])

    def _stop_reading(self, consumer: int, slot: int) -> None:
        self._unread.add((consumer, slot))
        heapq.heappush(self._pending, -self._edit.input(consumer, slot)[0])

    def _visit(self, node: int) -> None:
        edit, wanted = self._edit, self._wanted[node]
        # A node that this edit has added is out of order, and nothing is known of it.
        is_free = node < edit.graph.n_nodes and edit.is_pure(node) and edit.is_rewritable(node)
        if is_free and node not in self._whole and (self._narrow(node) if wanted else self._give_up(node)):
            return
        for (consumer, _), cut in wanted.items():
            self._cut(consumer, cut)

    def _other_readers(self, node: int) -> list[int]:
        """Those that need all its rows."""
        uses = [(consumer, slot) for consumer, slot, _ in self._edit.consumers(node)]
        wanted, unread = self._wanted[node], self._unread
        return [use[0] for use in uses if use[0] in self._shared or not (use in wanted or use in unread)]

    def _give_up(self, node: int) -> bool:
        if self._edit.is_needed_as_node(node) or self._other_readers(node):
            return False
        self.unused.add(node)
        for slot in range(self._edit.n_inputs(node)):
            self._stop_reading(node, slot)
        return True

    def _narrow(self, node: int) -> bool:
        edit, wanted = self._edit, set(self._wanted[node].values())
        step = None if edit.is_needed_as_node(node) else self._step(node, wanted, self._other_readers(node))
        # The queries, keys and values read one flattened input. It costs nothing, so the queries get their own.
        if step is None and edit.op(node) == "Reshape" and all(cut.rows.merged for cut in wanted):
            step = self._step(node, wanted, [])
            self._shared.add(node)
        if step is None:
            return False
        self.steps[node] = step
        for slot, rows in step.sources.items():
            self._want(node, slot, rows)
        if step.sizes is not None:
            self._stop_reading(node, 1)
        return True

    def _step(self, node: int, wanted: set[Cut], others: list[int]) -> Step | None:
        edit, (tensor, rows) = self._edit, max(wanted, key=lambda cut: cut.tensor)
        if any(cut.rows != rows for cut in wanted) or not all(self._reads_shape(other, rows) for other in others):
            return None
        if not (sources := sources_of(edit, *tensor, rows)) or (shape := edit.shape(tensor)) is None:
            return None
        if edit.op(node) in WINDOWED_OPS and self._selection.may_take_none(shape[rows.axis]):
            return None  # oneDNN gives an empty result the wrong shape
        if any(edit.input(other, 0)[1] != tensor[1] for other in others):  # another output may have another shape
            return None
        step = Step(rows, shape, sources, shape_readers=others)
        if edit.op(node) == "Reshape":
            step.sizes = self._constant_target(step)
            return step if step.sizes is not None or self._has_plain_target(node, step) else None
        may_broadcast = not all(self._has_all_rows(node, step, slot) for slot in sources)
        return None if may_broadcast and not self._selection.suits_one_row else step

    def _reads_shape(self, node: int, rows: Rows) -> bool:
        """It would come to depend on the selection's indices, which may depend on it."""
        edit = self._edit
        return edit.op(node) == "Shape" and edit.is_rewritable(node) and not rows.merged and self._selection.is_constant

    def _has_all_rows(self, node: int, step: Step, slot: int) -> bool:
        """As opposed to one for all, which an input of unknown size may turn out to have."""
        shape = self._edit.shape(self._edit.input(node, slot))
        is_same = shape is not None and shape[step.sources[slot].axis] == step.shape[step.rows.axis]
        return is_same or len(step.sources) == 1

    def _constant_target(self, step: Step) -> list[int] | None:
        size: Dim = None if step.rows.merged else self._selection.size(step.shape[step.rows.axis])
        sizes = [dim if isinstance(dim, int) else -1 for dim in with_dim(step.shape, step.rows.axis, size)]
        return sizes if sizes.count(-1) <= 1 and 0 not in sizes else None

    def _has_plain_target(self, node: int, step: Step) -> bool:
        """Whether the old target will do with another number of rows. Beside none, a -1 would mean another size."""
        sizes, axis = self._edit.fact(self._edit.input(node, 1)).elements, step.rows.axis
        if step.rows.merged or sizes is None:
            return False
        return bool(self._selection.size(step.shape[axis])) or not {None, -1} & {*without_dim(sizes, axis)}

    def _cut(self, consumer: int, cut: Cut) -> None:
        edit, (tensor, rows) = self._edit, cut
        if consumer in self.steps and ordering.may_change_later(edit, tensor):
            raise _Obstacle(consumer)
        if rows.merged:  # they are taken apart again, by a constant
            shape = edit.shape(tensor)
            if shape is None or not n_elements(with_dim(shape, rows.axis, rows.merged[-1])):
                raise _Obstacle(*self._mergers[tensor[0]])
        self.cuts.add(cut)

    def _measure(self, node: int, step: Step) -> None:
        for slot, rows in step.sources.items():
            tensor = self._edit.input(node, slot)
            if step.measure is None and self._has_all_rows(node, step, slot):
                above = self.steps.get(tensor[0])
                step.measure = above.measure if above else None if rows.merged else Cut(tensor, rows)
        length = step.shape[step.rows.axis]
        needs_length = step.shape_readers and not isinstance(length, int)
        needs_size = self._edit.op(node) == "Reshape" and step.sizes is None and self._selection.size(length) is None
        if step.measure is None and (needs_length or needs_size):
            raise _Obstacle(node)
