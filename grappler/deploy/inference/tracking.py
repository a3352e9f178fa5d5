"""Finds the statistics that both an output and a variable's update take, however the norm around them is spelt."""

import math
from collections import defaultdict
from collections.abc import Container, Iterator
from typing import NamedTuple

from grappler.deploy.inference.reach import Reach
from grappler.functions.calls import USES_FUNCTION
from grappler.ops.groups import FUSED_BATCH_NORMS
from grappler.ops.traits import VARIABLES, op_set
from grappler.program import pooling, statistics
from grappler.program.activations import Activation, Value
from grappler.program.columns import Columns
from grappler.program.noise import RESHAPES
from grappler.program.scalars import Scalars
from grappler.schema import dtypes
from grappler_core import queries

TRIAL_SIZE = 7.0  # stands for a size that is known only at run time

_GRADIENT_SIGNS = op_set("BroadcastGradientArgs BiasAddGrad ReluGrad TanhGrad Conv2DBackpropFilter")
_SOURCES_OF_UPDATES = pooling.POOLS.union(VARIABLES, FUSED_BATCH_NORMS)


class Tracked(NamedTuple):
    """A statistic that an output takes."""

    statistic: Value
    batch: Value  # what it is a statistic of
    variables: list[Value]  # those that it is written into
    writes: list[Value]
    doubt: str  # why the variable cannot take its place; empty if it can


class Update(NamedTuple):
    write: Value
    variable: Value
    news: list[Value]  # what it takes from the data
    is_pooled: bool  # all of that is a formula of reductions


def find_updates(top: Activation, runs: dtypes.Array, scalars: Scalars, but_for: Container[Value] = ()) -> list[Update]:
    """An optimizer's writes are none: they take a gradient that the outputs do not need."""
    nodes = Columns(top.graph)
    paths = queries.Paths(top.graph, nodes.ports >= 0)
    among = ~paths.after(nodes.with_ops(_GRADIENT_SIGNS) & (runs == 0))
    # Nor are those that take neither a variable nor a reduction, such as a random initializer's.
    writers, values = nodes.inputs_at(1, nodes.with_ops(statistics.WRITES))
    among[writers] &= paths.after(nodes.with_ops(_SOURCES_OF_UPDATES) | nodes.having(USES_FUNCTION))[values]
    writes = statistics.computed_writes(top, among)
    return [update for write in writes if write not in but_for and (update := _update_at(write, scalars))]


def _update_at(write: Value, scalars: Scalars) -> Update | None:
    """If the write keeps a moving average of anything from the data, or stores a statistic in another way."""
    if (variable := statistics.variable_of(write.input(0))) is None:
        return None
    blended = statistics.blended_in(write, scalars)
    if pooled := [new for new in blended or [write.input(1)] if pooling.pools_behind(new, scalars)]:
        return Update(write, variable, pooled, True)
    others = [new for new in blended if new.op not in FUSED_BATCH_NORMS and pooling.takes_data(new, scalars)]
    return Update(write, variable, others, False) if others else None


def find_unexplained(updates: list[Update], reach: Reach, scalars: Scalars) -> Iterator[tuple[Value, Value]]:
    """(tensor, variable), where an output takes a tensor that is no plain reduction, and not its moving average."""
    for _, variable, news, is_pooled in updates:
        for new in () if is_pooled or variable in reach else news:
            terms = pooling.terms_of(new, scalars, lambda node: node in reach or pooling.is_pool(node))
            if all(term in reach for term in terms):
                yield from ((term, variable) for term in terms if pooling.takes_data(term, scalars))


def find_tracked(updates: list[Update], reach: Reach, scalars: Scalars) -> list[Tracked]:
    """`reach` ends at the writes, so what is in it gets to an output by another way."""
    found: dict[Value, dict[Value, Value]] = defaultdict(dict)
    for write, variable, news, is_pooled in updates:
        for new in news if is_pooled else ():
            terms = pooling.terms_of(new, scalars, reach.__contains__)
            # A gradient takes statistics too, but also much that no output does.
            if all(term in reach for term in terms):
                for term in terms:
                    found[term][write] = variable
    tracked = []
    for statistic, written in found.items():
        if not (pools := pooling.pools_behind(statistic, scalars)):
            continue
        variables, is_applied = list(dict.fromkeys(written.values())), pooling.is_applied(statistic, scalars, reach)
        is_state = any(variable in reach for variable in variables)
        # Each example's own statistic may be a pooling layer's result, or go into the state of a streaming model.
        if not any(map(pooling.spans_batch, pools)) and (is_state or not is_applied):
            continue
        names = " and ".join(repr(variable.name) for variable in variables)
        if len(variables) > 1:
            doubt = f"several moving averages follow it, {names}"
        elif not all(_averages(write, statistic, scalars) for write in written):
            doubt = f"it goes into {names}, but not as a plain moving average"
        else:
            doubt = "" if is_applied else f"{names} is its moving average, but it normalizes nothing"
        tracked.append(Tracked(statistic, pooling.pooled_by(pools[0]), variables, list(written), doubt))
    return tracked


def _averages(write: Value, statistic: Value, scalars: Scalars) -> bool:
    return any(
        new == statistic or _is_mean_of_groups(new, statistic, scalars) or _is_unbiased(new, statistic)
        for new in statistics.blended_in(write, scalars)
    )


def _is_mean_of_groups(new: Value, statistic: Value, scalars: Scalars) -> bool:
    """A ghost batch norm splits its batch, and has a statistic for each part."""
    if new.op != "Mean" or not new.attrs["keep_dims"] or scalars.origin(new.input(0), RESHAPES) != statistic:
        return False
    return all(map(pooling.spans_batch, pooling.pools_behind(statistic, scalars)))


def _is_unbiased(new: Value, statistic: Value) -> bool:
    """Whether it is the variance times n / (n - 1), which is Bessel's correction."""
    sizes = Scalars({statistic: 1.0})
    sizes.of(new)
    factor = Scalars({**dict.fromkeys(sizes.unknowns, TRIAL_SIZE), statistic: 1.0}).of(new)
    if factor is None or not 1 <= factor <= 1.5 or not statistics.is_variance(statistic):
        return False
    return factor == 1 or math.isclose(factor, 1 + 1 / round(1 / (factor - 1)), rel_tol=1e-6)
