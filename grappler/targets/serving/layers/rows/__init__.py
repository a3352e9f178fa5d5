"""Moves slices and gathers up through all that works row by row, so that only the rows that are read get computed.

dense(norm(x + y))[:, -1] => dense(norm(x[:, -1] + y[:, -1]))

This has no fixed shape: a node can be narrowed only once all its consumers are, however many paths lead to it.
"""

from collections.abc import Iterator

from grappler.graph.core import Edit, Graph, Tensor
from grappler.ops.dims import numbers
from grappler.rewrite.context import Context
from grappler.schema import dtypes
from grappler.targets.serving.layers.rows.axes import Rows
from grappler.targets.serving.layers.rows.regions import Cut, Region, Step, find_region
from grappler.targets.serving.layers.rows.selections import SELECTING_OPS, Selection, selections_of
from grappler.targets.serving.layers.rows.writer import Writer
from grappler_core import ordering


class SelectRowsEarly:
    name = "select_rows_early"

    def run(self, graph: Graph, context: Context) -> Graph:
        if not (candidates := graph.with_ops(SELECTING_OPS)) or context.module.differentiable:
            return graph
        edit = context.edit(graph)
        for root in reversed(candidates):
            for selection in selections_of(edit, root):
                if (region := find_region(edit, selection)).pays:
                    _Narrowing(edit, context, selection, region).write()
                    context.trace.hits[self.name] += 1
                    break
        return edit.commit()


class _Narrowing:
    """Writes a copy of the region that computes the selected rows. The old nodes then lose their last consumers."""

    def __init__(self, edit: Edit, context: Context, selection: Selection, region: Region) -> None:
        self._edit, self._trace, self._selection, self._region = edit, context.trace, selection, region
        self._copies: dict[int, int] = {}
        self._selected: dict[Cut, Tensor] = {}

    def write(self) -> None:
        edit, root, steps = self._edit, self._selection.root, self._region.steps
        for node, step in reversed(steps.items()):
            self._copies[node] = self._copy(node, step)
            self._trace.changed(edit, node, f"computes only the rows that {edit.name(root)} reads", self._copies[node])
        for step in steps.values():
            for reader in step.shape_readers:
                self._redirect(reader, self._whole_shape(reader, step))
        self._trace.changed(edit, root, "is moved up, ahead of the nodes that work row by row")
        self._redirect(root, self._selection.finish(Writer(edit, root), self._narrow(edit.input(root, 0))))
        edit.sweep()

    def _narrow(self, tensor: Tensor) -> Tensor:
        return self._copies[tensor[0]], tensor[1]

    def _redirect(self, node: int, value: Tensor) -> None:
        """The copy of its first input stands for all that the old one waited for."""
        self._edit.set_input(node, 0, value)
        ordering.forward(self._edit, node, value)

    def _copy(self, node: int, step: Step) -> int:
        edit = self._edit
        inputs, controls = edit.inputs(node), edit.controls(node)
        for slot, rows in step.sources.items():
            tensor = inputs[slot]
            inputs[slot] = self._narrow(tensor) if tensor[0] in self._copies else self._select(Cut(tensor, rows), node)
        if edit.op(node) == "Reshape":
            inputs[1] = self._target(node, step)
            controls += self._awaited_by_target(node) if step.sizes is not None else []
        copy = edit.add("/rows", edit.kind(node), inputs, node)
        for control in controls:
            edit.add_control(copy, control)
        return copy

    def _select(self, cut: Cut, beside: int) -> Tensor:
        if cut not in self._selected:
            writer, (tensor, rows) = Writer(self._edit, beside), cut
            if rows.merged:
                self._selected[cut] = self._select_merged(writer, tensor, rows)
            else:
                self._selected[cut] = self._selection.apply(writer, tensor, rows.axis)
        return self._selected[cut]

    def _select_merged(self, writer: Writer, tensor: Tensor, rows: Rows) -> Tensor:
        shape, (axis, merged) = numbers(self._edit.shape(tensor)), rows
        before, after, (length,) = shape[:axis], shape[axis + 1 :], numbers(merged[-1:])
        sizes = writer.constant([*before, -1, length, *after])
        if self._selection.suits_one_row and not isinstance(shape[axis], int):  # it may have one row for all
            sizes = writer.with_size(sizes, axis + 1, writer.clip(writer.size(tensor, axis, dtypes.INT64), 1, length))
        selected = self._selection.apply(writer, writer.reshape(tensor, sizes), axis + 1)
        return writer.reshape(selected, writer.constant([*before, -1, *after]))

    def _target(self, reshape: int, step: Step) -> Tensor:
        writer, old = Writer(self._edit, reshape), self._edit.input(reshape, 1)
        dtype = self._edit.dtype(old)
        if step.sizes is not None:
            return writer.constant(step.sizes, dtype)
        if (count := self._selection.size(step.shape[step.rows.axis])) is not None:
            return writer.with_size(old, step.rows.axis, writer.constant([count], dtype))
        assert step.measure is not None
        size = writer.size(self._selected[step.measure], step.measure.rows.axis, dtype)
        return writer.with_size(old, step.rows.axis, size)

    def _awaited_by_target(self, reshape: int) -> Iterator[int]:
        """The side effects and branches behind a target that is no longer computed."""
        edit, uses, seen = self._edit, [(reshape, 1)], set()
        for consumer, slot in uses:  # which grows
            node = edit.input(consumer, slot)[0]
            if node in seen or node in self._region.steps or not ordering.must_wait_for(edit, node):
                continue
            if node in self._region.unused:
                seen.add(node)
                uses += [(node, own) for own in range(edit.n_inputs(node))]
                yield from edit.controls(node)
            else:
                yield ordering.gate_for(edit, consumer, slot)

    def _whole_shape(self, reader: int, step: Step) -> Tensor:
        edit, writer, axis = self._edit, Writer(self._edit, reader), step.rows.axis
        dtype = edit.dtype((reader, 0))
        if isinstance(length := step.shape[axis], int):
            size = writer.constant([length], dtype)
        else:
            assert step.measure is not None
            size = writer.size(step.measure.tensor, step.measure.rows.axis, dtype)
        return writer.with_size(writer.shape(self._narrow(edit.input(reader, 0)), dtype), axis, size)
