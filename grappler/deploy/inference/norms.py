"""Makes batch norms that were built for training use their moving statistics, which their update ops point to."""

import math
from collections import defaultdict
from collections.abc import Iterator
from typing import NamedTuple

import numpy as np

from grappler.deploy.inference import tracking
from grappler.deploy.inference.reach import Reach
from grappler.deploy.inference.surgery import Surgery
from grappler.deploy.inference.writes import remove_write
from grappler.graph.core import Edit, Tensor
from grappler.ops.dims import is_known, numbers
from grappler.ops.facts import Shape
from grappler.ops.groups import FUSED_BATCH_NORMS
from grappler.ops.traits import ENTERS, VARIABLES
from grappler.program import pooling, statistics
from grappler.program.activations import CARRIERS, Activation, Value
from grappler.program.noise import RESHAPES
from grappler.program.scalars import Scalars
from grappler.schema import dtypes
from grappler_core import ordering

NORM_OPS = statistics.ROOTS | frozenset(statistics.GIVEN_MOMENTS)


class OutOfReach(Exception):
    """A norm is in a function that is not given its moving statistics."""

    def __init__(self, norm: Value) -> None:
        self.norm = norm


class Norm(NamedTuple):
    node: Value  # the fused op, or the root of the variance
    variance: Value

    @property
    def is_fused(self) -> bool:
        return self.variance.op in FUSED_BATCH_NORMS

    @property
    def parameters(self) -> frozenset[Value]:
        """The variables of its scale or offset, which the towers of one layer share."""
        if self.node.op in statistics.GIVEN_MOMENTS:
            operands = self.node.inputs[1:3] if self.node.op in FUSED_BATCH_NORMS else self.node.inputs[3:]
        else:
            operands = [node.input(1 - slot) for node, slot in self.node.readers() if node.op == "Mul"]
        return frozenset(found for found in map(statistics.variable_of, operands) if found and found.op in VARIABLES)


def norm_at(node: Value, scalars: Scalars) -> Norm | None:
    """If the node, one of NORM_OPS, normalizes by the statistics of its own batch."""
    if node.op in FUSED_BATCH_NORMS and node.attrs["is_training"]:
        return Norm(node, node._replace(port=2))
    if node.op in statistics.GIVEN_MOMENTS:
        given = scalars.origin(node.input(statistics.GIVEN_MOMENTS[node.op]), RESHAPES)
        return Norm(node, given) if statistics.is_variance(given) else None
    variance = statistics.variance_under(node, scalars)
    return Norm(node, variance) if variance else None


def is_layer_norm(norm: Norm) -> bool:
    """Beyond doubt: nothing reads its statistics, so no update op does."""
    consumers = norm.node.activation.links.consumers(norm.node.node) if norm.is_fused else []
    return norm.is_fused and statistics.is_per_example(norm.node) and not any(port in (1, 2) for *_, port in consumers)


def is_batch_norm(norm: Norm) -> bool:
    """Judged without update ops. A plain division by the deviation is how features are standardized."""
    return not statistics.is_per_example(norm.node) if norm.is_fused else norm.node.op != "Sqrt"


class _Averages:
    """The variables that hold moving averages, by the statistic that they follow."""

    def __init__(self, top: Activation, scalars: Scalars) -> None:
        self.variables: dict[Value, set[Value]] = defaultdict(set)
        self.writes: dict[Value, list[Value]] = defaultdict(list)
        self.debiased: dict[Value, Value] = {}
        for write in statistics.computed_writes(top):
            if (variable := statistics.variable_of(write.input(0))) is None:
                continue
            found = statistics.averaged_by(write, scalars)
            for statistic in found:
                self.variables[statistic].add(variable)
            if biased := statistics.debiased_by(write):
                self.debiased[biased] = variable
            if found or biased:
                self.writes[variable].append(write)
        self._by_batch: dict[Value | None, list[Value]] = defaultdict(list)
        for statistic, variables in self.variables.items():
            self.variables[statistic] = {self.debiased.get(variable, variable) for variable in variables}
            self._by_batch[statistics.batch_behind(statistic)].append(statistic)
        for biased, variable in self.debiased.items():
            self.writes[variable] += self.writes[biased]

    def mean_of(self, norm: Norm) -> Value | None:
        if norm.is_fused:
            return norm.variance._replace(port=1)
        # A variance is taken around the mean, or has its square subtracted. Other norms may share the batch.
        centre, parts = statistics.centre_of(norm.variance), set(statistics.reductions_behind(norm.variance))
        for other in self._by_batch[statistics.batch_behind(norm.variance)]:
            if not statistics.is_variance(other) and (
                other == centre or parts & {*statistics.reductions_behind(other)}
            ):
                return other
        # An old variance is taken around a mere guess, which the norm itself does not read.
        readers = [reader for reader, _ in centre.readers(RESHAPES)] if centre else []
        return centre if any(reader.op == "Mul" or reader == norm.node for reader in readers) else None

    def pairs(self, norm: Norm) -> set[tuple[Value, Value]]:
        """(moving mean, moving variance)"""
        mean = self.mean_of(norm)
        means = self.variables.get(mean, ()) if mean else ()
        return {(first, second) for first in means for second in self.variables.get(norm.variance, ())}


def use_moving_statistics(
    top: Activation, outputs: list[Value], runs: dtypes.Array, norms: list[Norm], scalars: Scalars, surgery: Surgery
) -> None:
    """First for the norms of a known form, then for any other statistic that an update op takes."""
    if not norms and not tracking.find_updates(top, runs, scalars):
        return
    averages = _Averages(top, scalars)
    settled: set[Value] = set()  # statistics, and the writes that follow them
    unpaired = []
    for norm in norms:
        pairs = averages.pairs(norm) or set(_pairs_of_twins(norm, averages, scalars))
        mean = averages.mean_of(norm)
        if pairs or surgery.is_kept(norm.node):
            settled.update(filter(None, (mean, norm.variance)))
            settled.update(write for pair in pairs for variable in pair for write in averages.writes[variable])
        if surgery.is_kept(norm.node):
            continue
        if len(pairs) > 1:
            surgery.refuse(norm.node, "several moving averages follow its statistics")
        elif pairs and mean:
            (pair,) = pairs
            if norm.is_fused:
                _rewrite_fused(norm.node, pair, averages, surgery)
            else:
                for statistic, variable in zip((mean, norm.variance), pair, strict=True):
                    _rewrite_statistic(statistic, variable, averages, surgery)
            for write in (write for variable in pair for write in averages.writes[variable]):
                remove_write(write, surgery)
            surgery.rewritten.append(norm.node.name)
        elif norm.is_fused and norm.node.attrs["exponential_avg_factor"] != 1:  # then it is given them
            _rewrite_fused(norm.node, None, averages, surgery)
            surgery.rewritten.append(norm.node.name)
        elif is_batch_norm(norm):
            unpaired.append(norm)
    if updates := tracking.find_updates(top, runs, scalars, but_for=settled):
        writes = [update.write for update in updates if update.is_pooled]
        reach = Reach(outputs, scalars, ends=writes)
        if tracked := [new for new in tracking.find_tracked(updates, reach, scalars) if new.statistic not in settled]:
            left = Reach(outputs, scalars, ends=[*writes, *settled, *(entry.statistic for entry in tracked)])
            unpaired = [norm for norm in unpaired if _still_measures(norm, left)]
            pools = [pool for pool in top.find(pooling.POOLS) if pool in left and pooling.spans_batch(pool)]
            _rewrite_tracked(tracked, pools, averages, surgery)
        for tensor, variable in tracking.find_unexplained(updates, reach, scalars):
            surgery.refuse(tensor, f"{variable.name!r} is its moving average, but it is no statistic of a known kind")
    for norm in unpaired:
        surgery.refuse(norm.node, "it normalizes by its batch, and no update op keeps plain averages of its statistics")


def _still_measures(norm: Norm, reach: Reach) -> bool:
    sources = [norm.variance] if norm.is_fused else statistics.reductions_behind(norm.variance)
    return any(source in reach for source in sources)


def _rewrite_tracked(
    tracked: list[tracking.Tracked], untracked: list[Value], averages: _Averages, surgery: Surgery
) -> None:
    """The statistics of one batch change together or not at all. `untracked` are those that no update op takes."""
    batches = {entry.batch for entry in tracked}
    doubts = [(entry.statistic, entry.batch, entry.doubt) for entry in tracked]
    for pool in untracked:
        if (batch := pooling.pooled_by(pool)) in batches:
            doubts.append((pool, batch, "another statistic of its batch has a moving average, and it has none"))
    kept = {batch for node, batch, _ in doubts if surgery.is_kept(node)}
    for node, batch, doubt in doubts:
        if doubt and batch not in kept:
            surgery.refuse(node, doubt)
            kept.add(batch)
    for statistic, batch, (variable, *_), writes, _ in tracked:
        if batch not in kept:
            variable = averages.debiased.get(variable, variable)
            averages.writes[variable] += writes
            _rewrite_statistic(statistic, variable, averages, surgery)
            for write in averages.writes[variable]:
                remove_write(write, surgery)
            surgery.rewritten.append(statistic.name)


def _pairs_of_twins(norm: Norm, averages: _Averages, scalars: Scalars) -> Iterator[tuple[Value, Value]]:
    """Often only the first tower updates the statistics."""
    if averages.variables and is_batch_norm(norm) and (parameters := norm.parameters):
        through = RESHAPES | {"ReadVariableOp"}
        for node, _ in min(parameters, key=lambda variable: variable.node).readers(through):
            for other in [node] if node.op != "Mul" else [operand.origin() for operand in node.inputs]:
                if other.op in NORM_OPS and (twin := norm_at(other, scalars)) and twin.parameters == parameters:
                    yield from averages.pairs(twin)


def _rewrite_fused(node: Value, pair: tuple[Value, Value] | None, averages: _Averages, surgery: Surgery) -> None:
    if edit := surgery.edit(node):
        kind, inputs = edit.kind(node.node), edit.inputs(node.node)
        if pair:
            inputs[3:] = [_read(edit, variable, node, kind.input_types[3], averages) for variable in pair]
        serving = edit.catalog.modified(kind, without=["exponential_avg_factor"], is_training=False)
        edit.rewrite(node.node, serving, inputs)


def _rewrite_statistic(statistic: Value, variable: Value, averages: _Averages, surgery: Surgery) -> None:
    if (edit := surgery.edit(statistic)) is None:
        return
    dtype = edit.dtype(statistic.tensor)
    read = _read(edit, variable, statistic, dtype, averages)
    stored = variable.attrs["value"].shape if variable.op == "Const" else variable.attrs["shape"]
    if (shape := _shape_of(statistic, stored)) != stored:
        target = ordering.add_constant(edit, "/shape", np.array(numbers(shape), np.int32), statistic.node)
        read = edit.add_op("/moving", "Reshape", [read, target], statistic.node, T=dtype, Tshape=dtypes.INT32)
    ordering.replace(edit, statistic.node, edit.catalog.kind("Identity", T=dtype), [read])


def _shape_of(statistic: Value, stored: Shape) -> Shape:
    """A statistic may still have the axes that were reduced, where its variable has not."""
    if is_known(shape := statistic.activation.links.shape(statistic.tensor)):
        has_groups = is_known(stored) and math.prod(numbers(shape)) != math.prod(numbers(stored))
        return stored if has_groups else shape
    reduction = next(statistics.reductions_behind(statistic, {"Cast"}), None)
    if stored is None or not is_known(stored) or reduction is None or not reduction.attrs["keep_dims"]:
        return stored
    axes = np.asarray(reduction.input(1).array).ravel().tolist()
    if len(stored) > len(axes) and all(stored[axis] == 1 for axis in axes if abs(axis) < len(stored)):
        return stored
    sizes, rank = iter(stored), len(stored) + len(axes)
    return tuple([1 if axis in axes or axis - rank in axes else next(sizes, 1) for axis in range(rank)])


def _read(edit: Edit, variable: Value, reader: Value, dtype: int, averages: _Averages) -> Tensor:
    tensor, stored = _handle_near(variable, reader, averages).tensor, variable.attrs["dtype"]
    if variable.op == "VarHandleOp":
        tensor = edit.add_op("/moving", "ReadVariableOp", [tensor], reader.node, dtype=stored)
    if stored != dtype:
        tensor = edit.add_op("/moving", "Cast", [tensor], reader.node, SrcT=stored, DstT=dtype)
    return tensor


def _handle_near(variable: Value, reader: Value, averages: _Averages) -> Value:
    """The variable as the reader's graph has it, and in a TF1 loop as the update op there has it."""
    activation = reader.activation
    for write in averages.writes[variable]:
        handle = write.input(0)
        while handle.op in CARRIERS - ENTERS:
            handle = handle.input(0)
        if handle.activation is activation and handle.op in ENTERS and handle.origin() == variable:
            return handle
    for handle in (variable, *(Value(activation, node) for node in activation.arguments)):
        if handle.activation is activation and handle.origin() == variable:
            return handle
    raise OutOfReach(reader)
