"""Takes out the writes and the random draws that run, but that no output takes a value from."""

from collections import defaultdict

import numpy as np

from grappler.deploy.inference.reach import Reach
from grappler.deploy.inference.surgery import Surgery
from grappler.functions.body import Scope
from grappler.ops.groups import DECREMENTS
from grappler.ops.traits import VARIABLES, op_set
from grappler.passes.loop.masks import stop_drawing
from grappler.program import statistics
from grappler.program.activations import Value
from grappler.program.resources import resource_name
from grappler.program.scalars import Scalars
from grappler.schema import dtypes
from grappler_core import ordering
from grappler_core.flags import REF_OUTPUT

_GENERATOR_STATE_SIZE = 3  # what RngReadAndSkip gives, whatever the algorithm

WRITES = statistics.WRITES | op_set("""RngReadAndSkip RngSkip ScatterUpdate ScatterAdd ScatterSub ScatterNdUpdate
    ScatterNdAdd ResourceScatterUpdate ResourceScatterAdd ResourceScatterSub ResourceScatterNdUpdate
    ResourceScatterNdAdd StridedSliceAssign ResourceStridedSliceAssign""")


def remove_write(write: Value, surgery: Surgery) -> None:
    """It hands its variable on, so that whatever waits for it stays in its branch and loop."""
    if surgery.is_kept(write) or (edit := surgery.edit(write)) is None:
        return
    handle = write.input(0).tensor
    if write.op == "RngReadAndSkip":
        ordering.replace(edit, write.node, edit.catalog.constant(np.zeros(_GENERATOR_STATE_SIZE, np.int64)), [])
    elif edit.has(write.node, REF_OUTPUT):
        op = "RefIdentity" if edit.has(handle[0], REF_OUTPUT) else "Identity"
        edit.rewrite(write.node, edit.catalog.kind(op, T=write.attrs["T"]), [handle])
    else:
        edit.rewrite(write.node, edit.catalog.kind("Identity", T=dtypes.RESOURCE), [handle])


def remove_unread(
    writes: list[Value], draws: list[Value], holders: list[Value], reach: Reach, keeps_averages: bool, surgery: Surgery
) -> None:
    """`holders` are the nodes of all variables: several may stand for one."""
    scalars, idle = Scalars(), set[Value]()
    pending: dict[str, list[Value]] = defaultdict(list)
    for write in writes:
        variable = statistics.variable_of(write.input(0))
        if _adds_nothing(write, scalars):
            idle.add(write)
        elif not keeps_averages and _is_average(write, scalars):
            idle.add(write)
            surgery.rewritten.append(write.name)
        elif variable is not None and variable.op in VARIABLES:
            pending[_name_of(variable)].append(write)
        else:
            reach.add(write.inputs)
    # A write that stays reads other variables in its turn.
    while read := {_name_of(variable) for variable in holders if variable in reach} & pending.keys():
        reach.add(value for name in read for write in pending.pop(name) for value in write.inputs)
    idle.update(*pending.values())
    for write in _in_every_call(writes, idle):
        remove_write(write, surgery)
    for draw in _in_every_call(draws, {draw for draw in draws if draw not in reach}):
        if edit := surgery.edit(draw):
            stop_drawing(edit, draw, waits=False)


def _name_of(variable: Value) -> str:
    return resource_name(variable.activation.graph, variable.node)


def _adds_nothing(write: Value, scalars: Scalars) -> bool:
    """Some layers turn their updates off by a rate of zero."""
    return write.op in statistics.INCREMENTS | DECREMENTS and scalars.of(write.input(1)) == 0


def _is_average(write: Value, scalars: Scalars) -> bool:
    return write.op in statistics.WRITES and bool(
        statistics.averaged_by(write, scalars) or statistics.debiased_by(write)
    )


def _in_every_call(nodes: list[Value], chosen: set[Value]) -> list[Value]:
    """Those of the chosen that are chosen in each call of their function."""
    needed: set[tuple[Scope, int]] = {(node.activation.scope, node.node) for node in nodes if node not in chosen}
    return [node for node in nodes if (node.activation.scope, node.node) not in needed]
