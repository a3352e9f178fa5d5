"""Says so when a model still behaves as in training."""

import shlex

from grappler.ops.groups import DIVISIONS, FUSED_BATCH_NORMS
from grappler.program import noise, pooling, statistics
from grappler.program.activations import Activation, Value
from grappler.program.phases import find_learning_phases, flag_that_stops
from grappler.program.program import Program
from grappler.program.scalars import Scalars
from grappler.rewrite.context import Context
from grappler.schema import dtypes

_NORM_SIGNS = FUSED_BATCH_NORMS | {"Rsqrt", "Mean", "Sum", "Min"}
_SCALINGS = DIVISIONS | {"DivNoNan"}


def note_training_behaviour(program: Program, context: Context) -> None:
    top = Activation(program.module)
    if phases := find_learning_phases(program):
        text = f"the input {phases[0].name!r} still says whether the model trains; --inference turns training off"
    elif norm := find_training_norm(top):
        text = f"{norm.label} normalizes by its batch, as in training; --inference uses the moving statistics"
    elif draws := list(top.find(noise.DRAWS)):
        advice = advise_binding(top, draws)
        text = (
            advice or f"the model draws random numbers at {draws[0].label}; if that is dropout, --inference removes it"
        )
    else:
        return
    context.trace.notes.append(text)


def advise_binding(top: Activation, draws: list[Value]) -> str | None:
    """A note on an input that turns one of the draws off. Only the user knows whether it should."""
    if (found := flag_that_stops(top, draws)) is None:
        return None
    flag, number, draw = found
    value = str(bool(number)).lower() if flag.attrs["dtype"] == dtypes.BOOL else int(number)
    return (
        f"the input {flag.name!r} says whether the model draws random numbers at {draw.label}; "
        f"if that is for training, --bind {shlex.quote(f'{flag.name}={value}')} turns it off"
    )


def find_training_norm(top: Activation, among: dtypes.Array | None = None) -> Value | None:
    """A node by which the model normalizes by its batch, with or without update ops. `among` masks the top nodes."""
    return next(filter(_uses_its_batch, top.find(_NORM_SIGNS, among)), None)


def _uses_its_batch(node: Value) -> bool:
    if node.op in FUSED_BATCH_NORMS:
        return node.attrs["is_training"] and not statistics.is_per_example(node)
    scalars = Scalars()
    if node.op == "Rsqrt":
        return statistics.variance_under(node, scalars) is not None
    if not pooling.spans_batch(node) or (node.op == "Sum" and not _is_scaled(node)):
        return False
    if not pooling.pools_behind(node, scalars) or not pooling.is_applied(node, scalars):
        return False
    # One mean of everything is how an image is standardized, or a loss is summed up.
    shape = node.activation.links.shape(node.input(0).tensor)
    return shape is None or len(shape) > len(pooling.axes_of(node))


def _is_scaled(total: Value) -> bool:
    """A sum that becomes a mean, unlike that of a softmax."""
    readers = total.readers(noise.RESHAPES)
    return any(reader.op == "Mul" or (reader.op in _SCALINGS and slot == 0) for reader, slot in readers)
