"""The treatments of loops that --tune tries. Which is the fastest depends on the machine."""

from typing import NamedTuple

from grappler.targets.serving.loops import LoopPass
from grappler.targets.serving.loops.compiling import CompiledLoopPass


class Variant(NamedTuple):
    name: str
    loop_pass: LoopPass
    caveat: str = ""  # for whoever gets it


# Each has to beat the best of those before it, so the one with a catch comes last.
VARIANTS = (
    Variant("default", LoopPass()),
    Variant("not_unrolled", LoopPass(unrolled_steps=1)),
    Variant("unrolled_by_16", LoopPass(unrolled_steps=16)),
    Variant("lowered", LoopPass(keeps_functional=False, unrolled_steps=1)),
    Variant("no_blocks", LoopPass(makes_blocks=False)),
    Variant(
        "xla",
        CompiledLoopPass(),
        "the loops now need a TensorFlow with XLA, which compiles them anew for each new shape of input",
    ),
)
