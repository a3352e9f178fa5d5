"""Says so when a frozen model still behaves as in training."""

from grappler.ops.groups import FUSED_BATCH_NORMS
from grappler.program import noise, statistics
from grappler.program.activations import Activation, Value
from grappler.program.phases import find_learning_phases
from grappler.program.program import Program
from grappler.program.scalars import Scalars
from grappler.rewrite.context import Context

_SIGNS = noise.DRAWS | FUSED_BATCH_NORMS | {"Rsqrt"}


def note_training_behaviour(program: Program, context: Context) -> None:
    if phases := find_learning_phases(program):
        text = f"the input {phases[0].name!r} still says whether the model trains; --inference turns training off"
    else:
        signs = list(Activation(program.module).find(_SIGNS))
        if norm := next(filter(_uses_its_batch, signs), None):
            text = f"{norm.label} normalizes by its batch, as in training; --inference uses the moving statistics"
        elif draw := next((node for node in signs if node.op in noise.DRAWS), None):
            text = f"the model draws random numbers at {draw.label}; if that is dropout, --inference removes it"
        else:
            return
    context.trace.notes.append(text)


def _uses_its_batch(node: Value) -> bool:
    if node.op in FUSED_BATCH_NORMS:
        return node.attrs["is_training"] and not statistics.is_per_example(node)
    return node.op == "Rsqrt" and statistics.variance_under(node, Scalars()) is not None
