"""The treatments of layers and loops that --tune tries. Which is the fastest depends on the machine."""

import math
from typing import NamedTuple

from grappler.passes.table import Runnable
from grappler.targets.serving.layers import doubtful, fusion
from grappler.targets.serving.loops import LoopPass
from grappler.targets.serving.loops.compiling import CompiledLoopPass


class Variant(NamedTuple):
    name: str
    changed_pass: Runnable  # takes the place of the one of its name
    caveat: str = ""  # for whoever gets it


# Each changes the best of those before it, and has to beat that. So the one with a catch comes last.
VARIANTS = (
    Variant("default", LoopPass()),
    Variant("all_doubtful_layers", doubtful.EVERYWHERE),
    Variant("no_doubtful_layers", doubtful.NOWHERE),
    Variant("all_layers_fused", fusion.fusing_up_to(math.inf)),
    Variant("no_layers_fused", fusion.fusing_up_to(0)),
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
