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
from grappler.program.anatomy import Anatomy
from grappler.program.columns import Mask
from grappler.program.entrances import pipeline_ends, tower_shares
from grappler.program.guesses import Guess, guess_outputs
from grappler.program.phases import LearningPhase, find_learning_phases
from grappler.program.program import Program
from grappler.program.resources import find_nodes
from grappler.rewrite.context import Context, Settings
from grappler_core import queries
from grappler_core.flags import FETCHABLE

DATA, PIPELINE, TOWER, LEARNING_PHASE = "data", "pipeline", "tower", "learning phase"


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

    @property
    def output_names(self) -> list[str]:
        return self._named or self.guess.together

    @cached_property
    def outputs(self) -> list[int]:
        return find_nodes(self.graph, self.output_names)

    @cached_property
    def _pipeline_ends(self) -> Mask:
        return pipeline_ends(self.anatomy)

    @cached_property
    def _after_pipelines(self) -> Mask:
        return self._needed_after(self._pipeline_ends)

    @cached_property
    def shares(self) -> dict[Tensor, Tensor]:
        """If the guessed outputs are one tower's: its share of each batch, and the whole of that."""
        return {} if self._named else tower_shares(self.anatomy, self._after_pipelines & ~self._pipeline_ends)

    @cached_property
    def _cut_off(self) -> Mask:
        return self._pipeline_ends | self.anatomy.columns.mask(node for node, _ in self.shares)

    @cached_property
    def needed(self) -> Mask:
        """What the outputs need, once the input pipelines and the splits among towers are cut off."""
        return self._needed_after(self._cut_off) if self.shares else self._after_pipelines

    def _needed_after(self, ends: Mask) -> Mask:
        nodes = self.anatomy.columns
        return queries.Paths(self.graph, ~ends[nodes.consumers]).before(nodes.mask(self.outputs))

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
        readers = self.needed & ~self._cut_off
        edges = self._cut_off[nodes.producers] & readers[nodes.consumers] & (nodes.ports >= 0)
        for node, port in sorted(set(zip(nodes.producers[edges].tolist(), nodes.ports[edges].tolist(), strict=True))):
            role = PIPELINE if self._pipeline_ends[node] else TOWER
            found.append(LikelyInput(f"{graph.name(node)}:{port}", role, (node, port)))
        return sorted(found, key=lambda entry: entry.role == LEARNING_PHASE)
