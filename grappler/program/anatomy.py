"""The parts of a graph: its data, layers, loss and backward pass. They are told by structure, so each is a guess."""

import re
from collections.abc import Callable
from functools import cached_property
from itertools import chain
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from grappler.functions.calls import USES_FUNCTION
from grappler.functions.function import Function
from grappler.functions.library import Library
from grappler.functions.traversal import post_order
from grappler.graph.core import Graph
from grappler.graph.kinds import Kind
from grappler.ops.costs import PRODUCTS
from grappler.ops.groups import ADDS
from grappler.ops.traits import ENTERS, EXITS, INPUTS, RECEIVES, VARIABLES, WHILES, op_set
from grappler.program.columns import Columns, Mask
from grappler.schema import dtypes
from grappler_core import queries
from grappler_core.flags import MERGE, SWITCH

# Each gives the next batch of an input pipeline.
BATCH_READERS = op_set("""IteratorGetNext IteratorGetNextSync OptionalGetValue MultiDeviceIteratorGetNextFromShard
    QueueDequeue QueueDequeueV2 QueueDequeueMany QueueDequeueManyV2 QueueDequeueUpTo QueueDequeueUpToV2 Unstage
    MapUnstage OrderedMapUnstage ReaderRead ReaderReadV2 ReaderReadUpTo ReaderReadUpToV2 InfeedDequeue
    InfeedDequeueTuple""")
_SOURCES = INPUTS | BATCH_READERS | RECEIVES | {"_Arg"}
_SHAPE_READERS = op_set("Shape ShapeN Size Rank ZerosLike OnesLike TensorArraySizeV3 TensorListLength")
_NOISE = op_set("RandomUniform RandomStandardNormal TruncatedNormal")
_LAYERS = PRODUCTS | op_set("BlockLSTM BlockLSTMV2 LSTMBlockCell GRUBlockCell CudnnRNN CudnnRNNV2 CudnnRNNV3")

# TensorFlow names gradients itself, and those of most ops are made of ordinary ones.
_GRADIENT_SCOPES = [b"_grad", b"gradients", b"gradient_tape"]
_GRADIENT_OPS = re.compile(r"Grad(V\d)?$|BackpropFilter|^BroadcastGradientArgs$|^SymbolicGradient$")
_UPDATES = re.compile(r"^(Resource)?(Sparse)?Apply")
_WRITES = re.compile(rf"{_UPDATES.pattern}|^Assign|^(Resource)?Scatter(?!Nd$)|Enqueue|^Stage$|Dataset(V\d)?$|^Assert$")
_SAVING = re.compile(r"^(Save|Restore)(V2|Slices?)?$|^ShardedFilename$|^MergeV2Checkpoints$")
_WATCHERS = re.compile(r"Summary|^_(Host)?Send$|^_Retval$|^PrintV2$|Initialized")

_LOSSES = op_set("SoftmaxCrossEntropyWithLogits SparseSoftmaxCrossEntropyWithLogits CTCLoss CTCLossV2")
_COMPARISONS = op_set("Sub SquaredDifference Mul Equal NotEqual InTopK InTopKV2 Xlogy LogicalAnd")
_LOGARITHMS = op_set("Log Log1p LogSoftmax")
_CHOICES = op_set("ArgMin ArgMax NearestNeighbors")
_DISTANCES = op_set("Square Pow Abs L2Loss")
# What a loss or a metric does to a prediction before comparing it.
_PREPARATIONS = _LOGARITHMS | op_set("""Exp Neg Abs Square Softplus Select SelectV2 Minimum Maximum ClipByValue Round
    Cast ArgMax ArgMin TopKV2 Greater GreaterEqual Less LessEqual Sum Mean Max""")

_MAX_LAYERS_IN_CALL = 1 << 20  # nested calls may multiply them without end


class _Contents(NamedTuple):
    """Of a function and all that it calls."""

    ops: frozenset[str]
    n_layers: int


def _joined(parts: list[_Contents]) -> _Contents:
    n_layers = min(sum([part.n_layers for part in parts]), _MAX_LAYERS_IN_CALL)
    return _Contents(frozenset().union(*[part.ops for part in parts]), n_layers)


class Anatomy:
    """Each property is a set of nodes. A call counts as whatever its functions hold."""

    def __init__(self, graph: Graph, library: Library) -> None:
        self.columns = nodes = Columns(graph)
        self._library = library
        self._calls = nodes.having(USES_FUNCTION)
        carries_value = (nodes.ports >= 0) & ~nodes.with_ops(_SHAPE_READERS)[nodes.consumers]
        if graph.has_any(SWITCH):
            carries_value &= ~nodes.having(SWITCH)[nodes.consumers] | (nodes.slots == 0)
        self.values = queries.Paths(graph, carries_value)

    @cached_property
    def _contents(self) -> dict[int, _Contents]:
        """By the id of each kind of call."""
        library, kinds = self._library, self.columns.graph.kinds_having(USES_FUNCTION)
        named = {kind.id: library.named_by_kind(kind) for kind in kinds}
        known: dict[Function, _Contents] = {}
        for function in post_order(chain(*named.values()), library.named_by_function):
            counts = function.count_ops() if function.graph_in_data is None else function.graph_in_data.count_ops()
            own = _Contents(frozenset(counts), sum([counts[op] for op in counts.keys() & _LAYERS]))
            callees = library.named_by_function(function)
            known[function] = _joined([own, *(known[callee] for callee in callees if callee in known)])
        return {kind_id: _joined([known[function] for function in functions]) for kind_id, functions in named.items()}

    def _calls_running(self, ops: re.Pattern[str] | frozenset[str]) -> Mask:
        found = set(filter(_test_of(ops), self._ops_in_calls))
        calls = self._calls if found else self.columns.mask()
        return self.columns.by_kind(calls, lambda kind: not found.isdisjoint(self._contents[kind.id].ops))

    @cached_property
    def _ops_in_calls(self) -> frozenset[str]:
        return _joined(list(self._contents.values())).ops

    def running(self, ops: re.Pattern[str] | frozenset[str]) -> Mask:
        """The nodes with such an op, and the calls that run one."""
        return self.columns.where_op(_test_of(ops)) | self._calls_running(ops)

    @cached_property
    def training_calls(self) -> Mask:
        """Those whose loss or update hides the prediction inside them."""
        return self._calls_running(_UPDATES) | self._calls_running(_GRADIENT_OPS) | self._calls_running(_LOSSES)

    @cached_property
    def backward(self) -> Mask:
        """Gradients, and what the optimizer makes of them."""
        nodes = self.columns
        gradients = nodes.where_op(_GRADIENT_OPS.search) & ~nodes.with_ops({"StopGradient"})
        gradients |= queries.in_scope_ending(nodes.graph, _GRADIENT_SCOPES)
        # A forward loop takes the lists in which it saves values for its gradient.
        return self.values.after(gradients | nodes.where_op(_UPDATES.search), nodes.with_ops(WHILES))

    @cached_property
    def trains(self) -> bool:
        return bool(self.backward.any())

    @cached_property
    def writes(self) -> Mask:
        """What they read serves the model's state, not its user."""
        return self.columns.where_op(_WRITES.search)

    @cached_property
    def _aside(self) -> Mask:
        saving = self.running(_SAVING)
        names_a_file = self.values.before(saving) & self.columns.with_ops(INPUTS)
        names_a_file = self.columns.by_kind(names_a_file, lambda kind: kind.output_type(0) == dtypes.STRING)
        watchers = self.values.after(saving | names_a_file | self.columns.where_op(_WATCHERS.search))
        return self.backward | self.writes | watchers

    @cached_property
    def _of_variables(self) -> Mask:
        return self.values.after(self.columns.with_ops(VARIABLES))

    @cached_property
    def _products(self) -> Mask:
        return self.running(_LAYERS)

    @cached_property
    def forward(self) -> Mask:
        """What is computed from the data, the loss included. A graph that takes no data computes from its constants."""
        nodes, values = self.columns, self.values
        sources = nodes.with_ops(_SOURCES) & ~self._aside
        sources &= ~nodes.by_kind(sources, _is_setting)
        sources |= self._calls_running(BATCH_READERS)
        if (noise := nodes.with_ops(_NOISE)).any():  # a generator's first layer reads nothing else
            sources |= self._products & values.after(noise, self._aside) & self._of_variables
        forward = values.after(sources & ~self._aside, self._aside)
        if not (forward & ~nodes.with_ops(INPUTS)).any():
            forward = values.after(~values.readers(~nodes.mask()) & ~self._aside, self._aside)
        return forward

    @cached_property
    def _per_example(self) -> Mask:
        """The forward nodes that still have a value for each example of the batch."""
        nodes = self.columns
        reductions, axes = nodes.inputs_at(1, self.forward & nodes.with_ops({"Sum", "Mean"}))
        totals = nodes.with_ops({"L2Loss"})
        totals[reductions] = nodes.by_kind(nodes.mask(axes), _may_be_batch_axis)[axes]
        if not totals.any():
            return self.forward
        starts = self.forward & ~self.values.readers(self.forward)
        return self.values.after(starts, totals | ~self.forward)

    @cached_property
    def _weighted(self) -> Mask:
        """Where a variable or a product meets the data."""
        meets_variable = self.values.readers(self._of_variables & ~self.forward)
        return self._per_example & (self._products | meets_variable)

    @cached_property
    def layers(self) -> Mask:
        """Matrix products and convolutions, or whatever applies a variable in a model that has none."""
        products = self._products & self.forward
        return products if products.any() else self._weighted

    @cached_property
    def layer_counts(self) -> NDArray[np.int64]:
        in_calls = self.columns.by_kind(self.layers & self._calls, lambda kind: self._contents[kind.id].n_layers, int)
        counts: NDArray[np.int64] = np.maximum(self.layers, in_calls)
        return counts

    @cached_property
    def _learned(self) -> Mask:
        return self.values.after(self._weighted, ~self.forward)

    @cached_property
    def _head(self) -> Mask:
        """What follows the last weights."""
        return self._learned & ~self.values.before(self._weighted)

    @cached_property
    def scoring(self) -> Mask:
        """Losses and metrics, from where they compare a prediction with a label."""
        nodes, values = self.columns, self.values
        starts = nodes.with_ops(_LOSSES) | nodes.where_op(lambda op: op.endswith("CandidateSampler"))
        if (totals := self.forward & ~self._per_example).any():
            totals &= ~values.before(self._per_example)
            summed = self._head & values.before(totals)
            starts |= summed & nodes.with_ops(_COMPARISONS) & values.readers(self.forward & ~self._learned)
            if self.trains:  # then a loss needs no label
                distances = summed & nodes.with_ops({"Sub"}) & values.read_by(nodes.with_ops(_DISTANCES))
                starts |= totals | distances | summed & nodes.with_ops(_LOGARITHMS | {"SquaredDifference"})
        return values.after(starts & self.forward, ~self.forward)

    @cached_property
    def is_nested(self) -> Mask:
        """Inside a TF1 cond or loop, where nothing can be fetched."""
        nodes = self.columns
        if not nodes.graph.has_any(SWITCH):
            return nodes.mask()
        # A loop's variable passes a Merge before its Switch, so its Enter counts twice.
        steps = 2 * (nodes.with_ops(ENTERS).astype(int) - nodes.with_ops(EXITS))
        return self.values.heaviest(steps + nodes.having(SWITCH) - nodes.having(MERGE)) > 0

    @cached_property
    def predictions(self) -> Mask:
        """The last values of the model proper that a loss or a metric reads."""
        nodes, values = self.columns, self.values
        if not self.scoring.any():
            return nodes.mask()
        # A loss flattens its logits, and keeps the argument of a logarithm from zero.
        preparing = nodes.with_ops({"Reshape"}) & values.read_by(nodes.with_ops(_LOSSES))
        shifts = self._head & nodes.with_ops(ADDS | {"Sub"}) & values.readers(~self.forward)
        preparing |= values.before(nodes.with_ops(_LOGARITHMS), ~shifts)
        preparing |= nodes.with_ops({"Mul", "Sub"}) & values.read_by(self.scoring) & self._in_sigmoid_loss
        preparing = self._head & (preparing | nodes.with_ops(_PREPARATIONS)) | self.is_nested
        scored = values.before(self.scoring) & self._learned & ~self.scoring
        proper = values.before(scored & ~preparing, ~scored)
        return proper & ~values.read_by(proper)

    @cached_property
    def targets(self) -> Mask:
        """What training reads though it updates no weights behind it, such as a teacher's answers."""
        nodes, values = self.columns, self.values
        _, updated = nodes.inputs_at(0, nodes.where_op(_UPDATES.search))
        if not updated.size:
            return nodes.mask()
        learns = values.after(values.before(nodes.mask(updated)) & nodes.with_ops(VARIABLES))
        return values.after(self.layers & values.before(self.backward), learns) & ~learns

    @cached_property
    def _in_sigmoid_loss(self) -> Mask:
        """A sigmoid loss multiplies the logits by labels that may be all ones, and subtracts that."""
        labels = self.values.readers(~self.forward)
        return labels | self.values.readers(self._head & self.columns.with_ops({"Select", "SelectV2"}))

    @cached_property
    def decisions(self) -> Mask:
        """The indices by which a model without gradients updates itself, as k-means does by the nearest centre."""
        nodes, values = self.columns, self.values
        choices = nodes.with_ops(_CHOICES) & self.forward
        if self.trains or not choices.any():
            return nodes.mask()
        choices = values.after(choices & values.before(self.writes), ~nodes.with_ops({"Identity", "Squeeze"}))
        return choices & ~values.read_by(choices)

    @cached_property
    def generated(self) -> Mask:
        """What a network makes for a second one, which judges it with the same weights as it does the real data."""
        nodes, values = self.columns, self.values
        if not self.scoring.any():
            return nodes.mask()
        variables = values.heaviest(np.where(nodes.with_ops(VARIABLES), np.arange(nodes.graph.n_nodes) + 1, 0))
        layers, weights = nodes.inputs_at(1, self.layers)
        weights_of = np.zeros(nodes.graph.n_nodes, int)
        weights_of[layers] = np.where(self.forward[weights], 0, variables[weights])
        on_data = (weights_of > 0) & ~values.readers(self._learned)
        twins = np.isin(weights_of, weights_of[on_data]) & ~values.after(on_data & self._shared(weights_of))
        return values.read_by(twins & ~on_data) & self._learned

    @staticmethod
    def _shared(weights_of: NDArray[np.int64]) -> Mask:
        is_shared: Mask = np.bincount(weights_of)[weights_of] > 1
        return is_shared


def _test_of(ops: re.Pattern[str] | frozenset[str]) -> Callable[[str], object]:
    return ops.search if isinstance(ops, re.Pattern) else ops.__contains__


def _is_setting(kind: Kind) -> bool:
    """A flag or a rate, unlike data."""
    is_flag = kind.output_type(0) == dtypes.BOOL and not kind.attrs.get("shape")
    return kind.op in INPUTS and (is_flag or (kind.op == "PlaceholderWithDefault" and kind.attrs.get("shape") == ()))


def _may_be_batch_axis(axes: Kind) -> bool:
    """Axes that are computed are mostly all that there are."""
    return axes.value is None or (axes.value.dtype.kind == "i" and 0 in axes.value)
