"""--inference: a model that was built for training behaves as its author's evaluation graph would.

Nothing is inlined or pruned here. The nodes are changed where they are, and the passes clear up after that.
"""

import numpy as np

from grappler.deploy.inference.norms import OutOfReach
from grappler.deploy.inference.snapshot import Snapshot
from grappler.errors import InputError
from grappler.functions.calls import USES_FUNCTION
from grappler.graph.names import node_name
from grappler.ops.traits import INPUTS
from grappler.passes.driver import Plan, run_plan
from grappler.passes.table import passes_named
from grappler.program import collections, signatures
from grappler.program.phases import LearningPhase, find_phases_among
from grappler.program.program import Inference, Program
from grappler.rewrite.context import Context
from grappler_core.flags import EFFECT, FETCHABLE

_TRAINING_KEYS = (*collections.TRAIN_KEYS, "update_ops", "summaries", "losses", "regularization_losses")
_SERVING_GRAPH_ONLY = "only the serving graph loses {}; for tf.saved_model.load too, add --freeze"
_STILL_FED = "the input {!r} is in --feed, so it still says whether the model trains; no batch norm under it can fold"


def make_inference_model(program: Program, plan: Plan, context: Context) -> None:
    outputs = _output_names(program)
    _forget_training(program)
    model = Snapshot(program, outputs)
    ours, theirs = _phases(model)
    program.inference = Inference({phase.name: phase.value for phase in ours}, [])
    if ours:
        model.bind(ours)
        model = Snapshot(program, outputs)
    fed = set(map(node_name, program.roles.feed))
    context.trace.notes += [_STILL_FED.format(p.name) for p in theirs if p.name in fed and p.role == "flag"]
    losses = [f"the input {phase.name!r}" for phase in ours]
    try:
        changed = model.stop_training(ours, theirs)
    except OutOfReach as error:
        losses.append(f"the training mode of {error.norm.label}")
        program.module.top.graph = program.module.top.graph.marked(everywhere=FETCHABLE)
        run_plan(Plan(passes_named("function", "loop"), 2, settings=plan.settings), context)
        model = Snapshot(program, outputs)
        try:
            model.stop_training(ours, theirs)
        except OutOfReach as error:
            model.surgery.refuse(error.norm, "its function is not given its moving statistics")
        changed = True
    model = Snapshot(program, outputs) if changed else model
    model.remove_unread(theirs, context.trace.notes)
    if losses and program.meta_graph.HasField("object_graph_def") and not plan.settings.one_device:
        context.trace.notes.append(_SERVING_GRAPH_ONLY.format(losses[0]))


def _forget_training(program: Program) -> None:
    """These collections would keep the gradients and the optimizer alive, which no longer fit the model."""
    for key in _TRAINING_KEYS:
        program.meta_graph.collection_def.pop(key, None)
    program.meta_graph.signature_def.pop(signatures.TRAIN_KEY, None)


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


def _phases(model: Snapshot) -> tuple[list[LearningPhase], list[LearningPhase]]:
    """Those to bind, and those that the caller feeds or has bound."""
    graph, read = model.top.graph, model.program.module.graph_read
    once_inputs = (graph.find(read.name(node)) for node in read.with_ops(INPUTS))
    bound = [node for node in once_inputs if node is not None and graph.op(node) == "Const"]
    given = {*map(node_name, model.program.roles.feed), *map(graph.name, bound)}
    phases = find_phases_among(model.top, [*graph.with_ops(INPUTS), *bound], model.runs)
    return [phase for phase in phases if phase.name not in given], [phase for phase in phases if phase.name in given]
