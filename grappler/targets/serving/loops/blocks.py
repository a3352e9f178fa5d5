"""An LSTM's loop as one BlockLSTMV2, which runs all steps in one kernel."""

from typing import Any

from grappler.ops.facts import Dim
from grappler.rewrite.expressions import Expression
from grappler.rewrite.language import Decline, op
from grappler.rewrite.rule_set import Answer
from grappler.rewrite.views import Tensor
from grappler.targets.loops.anatomy import Loop, reserved_length, scalar_of
from grappler.targets.loops.cells import Cell, choice_in, find_cell

_CELL_STATES, _OUTPUTS = 1, 6  # of BlockLSTMV2's outputs


def make_block(loop: Loop) -> Answer:
    """An expression for each of the loop's variables."""
    if (cell := find_cell(loop)) is None:
        return None
    if loop.n_steps is None:
        return Decline("its number of steps is not the size of a tensor")
    n_units = (cell.recurrent_kernel.shape or (None,))[0]
    n_features = (cell.kernel.shape or (None,))[0]
    states = [(loop.starts[variable].shape or ())[1:] for variable in (cell.h, cell.c)]
    if not n_units or not n_features or states != [(n_units,)] * 2 or len(cell.sequence.shape or ()) != 3:
        return Decline("the shapes of its weights, states or input are not known")
    if cell.bias is not None and cell.bias.shape != (4 * n_units,):
        return Decline("its bias is no vector")
    block = _Block(loop, cell, n_features, n_units)
    ends = [block.end_of(variable) for variable in range(len(loop.starts))]
    if any(end is None and output.consumers for end, output in zip(ends, loop.node.outputs, strict=True)):
        return Decline("it computes more than an LSTM's outputs and states")
    return [start if end is None else end for start, end in zip(loop.starts, ends, strict=True)]


class _Block:
    """With a mask, each row's valid steps are moved to its front, and the states are spread out again afterwards.

    That holds for any mask, and the steps that no row needs are never run.
    """

    def __init__(self, loop: Loop, cell: Cell, n_features: int, n_units: int) -> None:
        self._loop, self._cell, self._n_units = loop, cell, n_units
        assert loop.limits
        self._n_steps: Any = loop.n_steps if isinstance(loop.n_steps, int) else loop.limits[0]
        sequences = [self._rows(tensor) for tensor in (cell.sequence, cell.mask) if tensor is not None]
        states: list[Expression] = [loop.starts[cell.h], loop.starts[cell.c]]
        self._batch = op.Shape(states[0], out_type="int32")
        if len(self._batch_sizes()) > 1:  # the loop's ops broadcast a batch of one, and the block does not
            self._batch = op.BroadcastArgs(self._batch, op.Shape(states[1]))
            for sequence in sequences:
                self._batch = op.BroadcastArgs(self._batch, op.Pack([_size(sequence, 1), 1]))
            states = [op.BroadcastTo(state, self._batch) for state in states]
            n_rows = _size(states[0], 0)
            sequences = [op.BroadcastTo(s, op.Pack([_size(s, 0), n_rows, _size(s, 2)])) for s in sequences]
        self._h, self._c = states
        inputs = sequences[0]
        n_run: Any = self._n_steps
        if cell.mask is not None:
            self._mask = sequences[1]
            inputs, n_run = self._compact(inputs, n_features)
        weights, no_peephole = op.ConcatV2([cell.kernel, cell.recurrent_kernel], 0), op.Fill([n_units], 0.0)
        bias = op.Fill([4 * n_units], 0.0) if cell.bias is None else cell.bias
        peepholes = [no_peephole] * 3
        block = op.BlockLSTMV2(op.Cast(n_run, DstT="int64"), inputs, self._c, self._h, weights, *peepholes, bias)
        self._computed = {cell.new_h: block[_OUTPUTS], cell.new_c: block[_CELL_STATES]}

    def _batch_sizes(self) -> set[Dim]:
        loop, cell = self._loop, self._cell
        tensors = ((loop.starts[cell.h], 0), (loop.starts[cell.c], 0), (cell.sequence, 1), (cell.mask, 1))
        return {(tensor._symbolic_shape or ())[axis] for tensor, axis in tensors if tensor is not None}

    def _rows(self, sequence: Tensor) -> Expression:
        """Those that the loop reads."""
        if (sequence._symbolic_shape or ())[0] == self._loop.n_steps:
            return sequence
        return op.Slice(sequence, [0, 0, 0], op.Pack([op.Identity(self._n_steps), -1, -1]))

    def _compact(self, inputs: Expression, n_features: int) -> tuple[Expression, Expression]:
        is_valid = op.Cast(op.Squeeze(self._mask, squeeze_dims=[2]), DstT="int32")
        self._n_rows = _size(is_valid, 1)
        self._rows_of_batch = op.Range(0, self._n_rows, 1)
        self._n_valid, self._n_valid_so_far = op.Sum(is_valid, 0), op.Cumsum(is_valid, 0)
        n_run = op.Maximum(op.Max(self._n_valid, 0), 0)  # the maximum of an empty batch is negative
        steps = op.TopKV2(op.Transpose(is_valid, [1, 0]), n_run)[1]  # among equals, the earlier comes first
        return self._pick(inputs, op.Transpose(steps, [1, 0]), n_features), n_run

    def _pick(self, sequence: Expression, steps: Expression, width: int) -> Expression:
        """For each row of the batch, its values at these steps."""
        return op.GatherV2(op.Reshape(sequence, [-1, width]), steps * self._n_rows + self._rows_of_batch, 0)

    def _after(self, start: Expression, values: Expression) -> Expression:
        return op.ConcatV2([op.ExpandDims(op.BroadcastTo(start, self._batch), 0), values], 0)

    def _last(self, start: Expression, values: Expression) -> Expression:
        """`start` if there are none."""
        return op.StridedSlice(self._after(start, values), [-1], [0], [1], shrink_axis_mask=1)

    def _held(self, tensor: Tensor) -> tuple[Expression, Expression] | None:
        """If the tensor is a variable that takes a new state at each valid step: its start, and those states."""
        loop, mask = self._loop, self._cell.mask
        if (choice := choice_in(loop, tensor)) is None or choice[0] != mask or choice[1] not in self._computed:
            return None
        if (variable := loop.variable_of.get(choice[2])) is None or loop.results[variable] != tensor:
            return None
        return loop.starts[variable], self._computed[choice[1]]

    def _at_each_step(self, tensor: Tensor) -> Expression | None:
        if self._cell.mask is None:
            return self._computed.get(tensor)
        if held := self._held(tensor):
            return self._pick(self._after(*held), self._n_valid_so_far, self._n_units)
        mask, new, other = choice_in(self._loop, tensor) or (None, None, None)
        filler = None if other is None else self._loop.invariant_behind(other)
        if mask != self._cell.mask or new not in self._computed or filler is None or len(filler.shape or ()) != 2:
            return None
        spread = self._pick(self._after(self._h, self._computed[new]), self._n_valid_so_far, self._n_units)
        return op.SelectV2(self._mask, spread, filler)

    def _at_the_end(self, tensor: Tensor, start: Expression) -> Expression | None:
        if held := self._held(tensor):
            return self._pick(self._after(*held), self._n_valid, self._n_units)
        return None if (values := self._at_each_step(tensor)) is None else self._last(start, values)

    def end_of(self, variable: int) -> Expression | None:
        """Its value after the loop, if the block tells."""
        loop = self._loop
        start, result = loop.starts[variable], loop.results[variable]
        if loop.is_invariant(variable):
            return start
        if variable in loop.counters:
            return op.Identity(self._n_steps)
        if result.node.op != "TensorListSetItem":
            return self._at_the_end(result, start)
        old_list, index, item = result.node.inputs
        if old_list != loop.arguments[variable]:
            return None
        if loop.is_counter(index) and reserved_length(start) == loop.n_steps:
            items = self._at_each_step(item)
        elif scalar_of(index) == 0 and reserved_length(start) == 1:  # Keras keeps only the last output this way
            items = None if (last := self._last_item(item)) is None else op.ExpandDims(last, 0)
        else:
            return None
        return None if items is None else op.TensorListFromTensor(items, [-1, self._n_units])

    def _last_item(self, item: Tensor) -> Expression | None:
        """A list that was never written reads as zeros."""
        last = self._at_the_end(item, self._h)
        return None if last is None else op.SelectV2(op.Greater(self._n_steps, 0), last, 0.0)


def _size(tensor: Expression, axis: int) -> Expression:
    return op.StridedSlice(op.Shape(tensor, out_type="int32"), [axis], [axis + 1], [1], shrink_axis_mask=1)
