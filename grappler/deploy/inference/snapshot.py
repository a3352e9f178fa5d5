"""The three rounds of changes that make an inference model. Each starts from a snapshot of its own."""

from collections import defaultdict

import numpy as np

from grappler.deploy.inference import dropout, norms, writes
from grappler.deploy.inference.notes import advise_binding
from grappler.deploy.inference.reach import Reach
from grappler.deploy.inference.surgery import Surgery
from grappler.errors import InputError
from grappler.functions.body import Scope
from grappler.graph.names import node_name, split_name
from grappler.ops.traits import IFS, VARIABLES
from grappler.program import noise
from grappler.program.activations import MAX_ACTIVATIONS, MAX_NESTING, SELECTS, Activation, Value
from grappler.program.phases import LearningPhase
from grappler.program.program import Program
from grappler.program.scalars import Scalars
from grappler.schema import dtypes
from grappler_core import ordering
from grappler_core.prune import close_fanin


class Snapshot:
    """A program as it is at one moment, and the next changes to it."""

    def __init__(self, program: Program, outputs: list[str]) -> None:
        self.program, self.top = program, Activation(program.module)
        self.surgery = Surgery(program.module, set(map(node_name, program.roles.keep)))
        self._outputs = self._values(outputs)
        self.runs = close_fanin(self.top.graph, roots=[output.node for output in self._outputs])

    def _values(self, names: list[str]) -> list[Value]:
        found = [(self.top.graph.find(name), port) for name, port in map(split_name, names)]
        return [Value(self.top, node, max(port, 0)) for node, port in found if node is not None]

    def _assuming(self, phases: list[LearningPhase]) -> Scalars:
        values = self._values([phase.name for phase in phases])
        return Scalars({value: float(phase.value.item()) for value, phase in zip(values, phases, strict=True)})

    def bind(self, phases: list[LearningPhase]) -> None:
        for value, phase in zip(self._values([phase.name for phase in phases]), phases, strict=True):
            if edit := self.surgery.edit(value):
                ordering.replace(edit, value.node, edit.catalog.constant(phase.value), [])
        self._commit()
        names = {phase.name for phase in phases}
        for signature in self.program.meta_graph.signature_def.values():
            for key in [key for key, info in signature.inputs.items() if node_name(info.name) in names]:
                del signature.inputs[key]

    def _commit(self) -> bool:
        if self.top.is_cut_short:
            raise InputError(f"--inference follows at most {MAX_ACTIVATIONS:,} calls, nested {MAX_NESTING} deep")
        assert self.program.inference is not None
        self.program.inference.rewritten.extend(dict.fromkeys(self.surgery.rewritten))
        return self.surgery.commit()

    def stop_training(self, ours: list[LearningPhase], theirs: list[LearningPhase]) -> bool:
        """Rewrite what is fixed in training mode. Returns whether there was any."""
        scalars = self._assuming(theirs)
        nodes = list(self.top.find(noise.DRAWS | norms.NORM_OPS, self.runs))
        draws = [node for node in nodes if node.op in noise.DRAWS and not scalars.is_dead(node)]
        found = [norm for node in nodes if node.op in norms.NORM_OPS and (norm := norms.norm_at(node, scalars))]
        found = [norm for norm in found if not norms.is_layer_norm(norm) and not scalars.is_dead(norm.node)]
        if draws or found:
            reach = Reach(self._outputs, scalars)
            for draw in filter(reach.__contains__, draws):
                dropout.remove_noise(draw, reach, scalars, self.surgery)
            found = [norm for norm in found if norm.node in reach]
        norms.use_moving_statistics(self.top, self._outputs, self.runs, found, scalars, self.surgery)
        if ours:
            self._settle_choices_in_bodies(ours)
        return self._commit()

    def _settle_choices_in_bodies(self, ours: list[LearningPhase]) -> None:
        """No pass carries a constant into a loop's body."""
        known, unbound = Scalars(), Scalars(dict.fromkeys(self._assuming(ours).assumed))
        calls: dict[tuple[Scope, int], list[Value]] = defaultdict(list)
        for choice in self.top.find(IFS | SELECTS, self.runs):
            if choice.activation is not self.top:
                calls[choice.activation.scope, choice.node].append(choice)
        for choices in calls.values():
            outcomes = {known.of(choice.input(0)) for choice in choices}
            choice, condition = choices[0], choices[0].input(0)
            if None in outcomes or len(outcomes) > 1 or unbound.of(condition) is not None:
                continue
            is_scalar = choice.op in IFS or condition.origin().activation.links.shape(condition.origin().tensor) == ()
            if is_scalar and (edit := self.surgery.edit(choice)):
                constant = ordering.add_constant(edit, "/condition", np.array(bool(outcomes.pop())), choice.node)
                if choice.op in IFS:
                    edit.rewrite(choice.node, edit.catalog.modified(edit.kind(choice.node), Tcond=dtypes.BOOL))
                edit.set_input(choice.node, 0, constant)

    def remove_unread(self, theirs: list[LearningPhase], notes: list[str]) -> None:
        """What is in a dead branch goes with the branch."""
        scalars = Scalars()
        nodes = [node for node in self.top.find(noise.DRAWS | writes.WRITES, self.runs) if not scalars.is_dead(node)]
        if not nodes:
            return
        reach = Reach([*self._outputs, *self._values(self.program.roles.keep)], scalars)
        draws = [node for node in nodes if node.op in noise.DRAWS]
        running = [node for node in nodes if node.op in writes.WRITES]
        flags = self._assuming([phase for phase in theirs if phase.role == "flag"]).assumed
        may_train = any(scalars.of(flag) != at_inference for flag, at_inference in flags.items())
        holders = list(self.top.find(VARIABLES, self.runs))
        writes.remove_unread(running, draws, holders, reach, may_train, self.surgery)
        if not theirs and (left := list(filter(reach.__contains__, draws))):
            plain = f"the model still draws random numbers at {left[0].label}, which --inference left as it is"
            notes.append(advise_binding(self.top, left) or plain)
        self._commit()
