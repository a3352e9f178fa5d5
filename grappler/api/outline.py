"""Where a model starts and ends, as far as it says so or its structure shows."""

from collections.abc import Sequence
from functools import cached_property
from typing import NamedTuple

import numpy as np

from grappler.graph.core import Tensor
from grappler.ops.traits import INPUTS
from grappler.passes.driver import Plan, run_plan
from grappler.passes.table import passes_named
from grappler.program import signatures
from grappler.program.anatomy import BATCH_READERS, Anatomy
from grappler.program.columns import Mask
from grappler.program.guesses import Guess, guess_outputs
from grappler.program.phases import LearningPhase, find_learning_phases
from grappler.program.program import Program
from grappler.program.resources import find_nodes
from grappler.rewrite.context import Context, Settings
from grappler_core import queries
from grappler_core.flags import FETCHABLE

DATA, PIPELINE, LEARNING_PHASE = "data", "pipeline", "learning phase"


class LikelyInput(NamedTuple):
    name: str
    role: str
    tensor: Tensor


class Outline:
    """It inlines the program's calls if they hide the outputs, which then have the names that --fetch takes."""

    def __init__(self, program: Program, fetch: Sequence[str] = ()) -> None:
        self.program, module = program, program.module
        served = signatures.tensors_by_key(program.meta_graph, "outputs")
        self._named = [served.get(name, name) for name in fetch] or [*served.values()]
        self.anatomy = Anatomy(module.top.graph, module.library)
        is_hidden = len(find_nodes(module.top.graph, self._named)) < len(self._named)
        if is_hidden or (not self._named and self.anatomy.training_calls.any()):
            module.top.graph = module.top.graph.marked(everywhere=FETCHABLE)
            run_plan(Plan(passes_named("function"), 1, optimize_functions=False), Context(module, Settings()))
            self.anatomy = Anatomy(module.top.graph, module.library)
        self.graph = module.top.graph

    @property
    def names_outputs(self) -> bool:
        return bool(self._named)

    @cached_property
    def guess(self) -> Guess:
        return guess_outputs(self.anatomy)

    @cached_property
    def outputs(self) -> list[int]:
        return find_nodes(self.graph, self._named or self.guess.together)

    @cached_property
    def needed(self) -> Mask:
        """What the outputs need, once the input pipelines are cut off."""
        nodes = self.anatomy.columns
        paths = queries.Paths(self.graph, ~nodes.with_ops(BATCH_READERS)[nodes.consumers])
        return paths.before(nodes.mask(self.outputs))

    @cached_property
    def learning_phases(self) -> list[LearningPhase]:
        phases = find_learning_phases(self.program)
        return [phase for phase in phases if self.needed[find_nodes(self.graph, [phase.name])].any()]

    @cached_property
    def inputs(self) -> list[LikelyInput]:
        graph, nodes = self.graph, self.anatomy.columns
        phases = {phase.name for phase in self.learning_phases}
        found = [
            LikelyInput(graph.name(node), LEARNING_PHASE if graph.name(node) in phases else DATA, (node, 0))
            for node in np.flatnonzero(nodes.with_ops(INPUTS) & self.needed).tolist()
        ]
        edges = nodes.with_ops(BATCH_READERS)[nodes.producers] & self.needed[nodes.consumers] & (nodes.ports >= 0)
        for node, port in sorted(set(zip(nodes.producers[edges].tolist(), nodes.ports[edges].tolist(), strict=True))):
            found.append(LikelyInput(f"{graph.name(node)}:{port}", PIPELINE, (node, port)))
        return sorted(found, key=lambda entry: entry.role == LEARNING_PHASE)
