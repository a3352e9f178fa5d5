"""Says so when a frozen model still behaves as in training."""

from grappler.program import noise
from grappler.program.activations import Activation
from grappler.program.program import Program
from grappler.rewrite.context import Context


def note_training_behaviour(program: Program, context: Context) -> None:
    if draw := next(Activation(program.module).find(noise.UNIFORMS | noise.NORMALS), None):
        context.trace.notes.append(f"the model draws random numbers at {draw.name!r}; for dropout, see --inference")
