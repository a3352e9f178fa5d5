"""--inference: a model that was built for training behaves as its author's evaluation graph would.

Nothing is inlined or pruned here. The nodes are changed where they are, and the passes clear up after that.
"""

from collections import defaultdict

import numpy as np

from grappler.deploy.inference import dropout, norms, writes
from grappler.deploy.inference.reach import Reach
from grappler.deploy.inference.surgery import Surgery
from grappler.deploy.inputs import change_inputs
from grappler.errors import InputError
from grappler.functions.body import Scope
from grappler.functions.calls import USES_FUNCTION
from grappler.graph.names import node_name, split_name
from grappler.ops.traits import IFS, INPUTS, VARIABLES
from grappler.passes.driver import Plan, run_plan
from grappler.passes.table import passes_named
from grappler.program import noise, signatures
from grappler.program.activations import SELECTS, Activation, Value
from grappler.program.phases import LearningPhase, find_phases_among
from grappler.program.program import Inference, Program
from grappler.program.scalars import Scalars
from grappler.rewrite.context import Context
from grappler.schema import dtypes
from grappler_core import ordering
from grappler_core.flags import EFFECT, FETCHABLE
from grappler_core.prune import close_fanin

_SERVING_GRAPH_ONLY = "only the serving graph loses {}; for tf.saved_model.load too, add --freeze"


def make_inference_model(program: Program, plan: Plan, context: Context) -> None:
    outputs = _output_names(program)
    ours, theirs = _phases(_Model(program, outputs))
    program.inference = Inference({phase.name: phase.value for phase in ours}, [])
    if ours:
        change_inputs(program, (), program.inference.bound, {}, context)
    losses = [f"the input {phase.name!r}" for phase in ours]
    model = _Model(program, outputs)
    try:
        changed = model.stop_training(ours, theirs)
    except norms.OutOfReach as error:
        losses.append(f"the training mode of {error.norm.label}")
        program.module.top.graph = program.module.top.graph.marked(everywhere=FETCHABLE)
        run_plan(Plan(passes_named("function", "loop"), 2, settings=plan.settings), context)
        model = _Model(program, outputs)
        try:
            model.stop_training(ours, theirs)
        except norms.OutOfReach as error:
            model.surgery.refuse(error.norm, "its function is not given its moving statistics")
        changed = True
    model = _Model(program, outputs) if changed else model
    model.remove_unread(theirs, context.trace.notes)
    if losses and program.meta_graph.HasField("object_graph_def") and not plan.settings.one_device:
        context.trace.notes.append(_SERVING_GRAPH_ONLY.format(losses[0]))


def _output_names(program: Program) -> list[str]:
    """Without fetches or signatures, all values that nothing reads."""
    names = [*program.roles.fetch]
    if not names or program.is_for_serving:
        names += signatures.tensors_by_key(program.meta_graph, "outputs").values()
    graph = program.module.top.graph
    if names:
        program.roles.check(graph)
        return names
    if any("Apply" in op for op in graph.count_ops()):
        raise InputError("--inference needs --fetch, since the graph holds an optimizer and has no signature")
    is_read = np.zeros(graph.n_nodes, bool)
    is_read[np.asarray(graph.producers)] = True
    return [
        f"{graph.name(node)}:{port}"
        for node in np.flatnonzero(~is_read).tolist()
        if graph.has(node, USES_FUNCTION) or not graph.has(node, EFFECT)
        for port in range(len(graph.kind(node).output_types))
    ]


def _phases(model: "_Model") -> tuple[list[LearningPhase], list[LearningPhase]]:
    """Those to bind, and those that the caller feeds or has bound."""
    graph, read = model.top.graph, model.program.module.graph_read
    once_inputs = (graph.find(read.name(node)) for node in read.with_ops(INPUTS))
    bound = [node for node in once_inputs if node is not None and graph.op(node) == "Const"]
    given = {*map(node_name, model.program.roles.feed), *map(graph.name, bound)}
    phases = find_phases_among(model.top, [*graph.with_ops(INPUTS), *bound], model.runs)
    return [phase for phase in phases if phase.name not in given], [phase for phase in phases if phase.name in given]


class _Model:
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

    def _commit(self) -> bool:
        assert self.program.inference is not None
        self.program.inference.rewritten.extend(dict.fromkeys(self.surgery.rewritten))
        return self.surgery.commit()

    def stop_training(self, ours: list[LearningPhase], theirs: list[LearningPhase]) -> bool:
        """Rewrite what is fixed in training mode. Returns whether there was any."""
        scalars = self._assuming(theirs)
        nodes = list(self.top.find(noise.DRAWS | norms.NORM_OPS, self.runs))
        draws = [node for node in nodes if node.op in noise.DRAWS]
        found = [norm for node in nodes if node.op in norms.NORM_OPS and (norm := norms.norm_at(node, scalars))]
        found = [norm for norm in found if not norms.is_layer_norm(norm) and not scalars.is_dead(norm.node)]
        if draws or found:
            reach = Reach(self._outputs, scalars)
            for draw in filter(reach.__contains__, draws):
                dropout.remove_noise(draw, reach, scalars, self.surgery)
            if found := [norm for norm in found if norm.node in reach]:
                norms.use_moving_statistics(self.top, found, scalars, self.surgery)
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
        nodes = list(self.top.find(noise.DRAWS | writes.WRITES, self.runs))
        if not nodes:
            return
        reach = Reach([*self._outputs, *self._values(self.program.roles.keep)], Scalars())
        draws = [node for node in nodes if node.op in noise.DRAWS]
        holders = list(self.top.find(VARIABLES, self.runs))
        may_train = any(
            phase.role == "flag" and Scalars().of(value) != phase.value.item()
            for value, phase in zip(self._assuming(theirs).assumed, theirs, strict=True)
        )
        writes.remove_unread(
            [n for n in nodes if n.op in writes.WRITES], draws, holders, reach, may_train, self.surgery
        )
        if not theirs and (draw := next(filter(reach.__contains__, draws), None)):
            notes.append(f"the model still draws random numbers at {draw.label}, which --inference left as it is")
        self._commit()
