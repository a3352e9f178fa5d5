"""--shape, --bind and --cut-at: what a model takes as input."""

from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

import numpy as np

from grappler.deploy.values import is_compatible, parse_shape, parse_value
from grappler.errors import InputError
from grappler.graph.attributes import shape_proto
from grappler.graph.core import Edit, Graph, Tensor
from grappler.graph.names import find_tensor, node_name, split_name
from grappler.graph.shape_rules.dims import is_known, numbers
from grappler.graph.tensors import MAX_EXPANDED_BYTES
from grappler.graph.traits import ENTERS, EXITS, INPUTS
from grappler.job import Job
from grappler.metagraph import signatures
from grappler.pipeline import Plan, run_plan
from grappler.schema import dtypes
from grappler.survey import plain_shape
from grappler.wording import format_shape
from grappler_core import ordering
from grappler_core.flags import FETCHABLE, NAMED, NEXT_ITERATION
from grappler_core.prune import close_fanin


def change_inputs(job: Job) -> None:
    options = job.options
    # Shapes go first, since those of the cuts follow from them, but for the shapes given to cuts.
    of_cuts = {name for name in options.shape if split_name(name) in map(split_name, options.cut_at)}
    _set_shapes(job, {name: shape for name, shape in options.shape.items() if name not in of_cuts})
    bound = _bind(job)
    if options.cut_at:
        _cut(job)
        placeholders = {split_name(name): placeholder for name, placeholder in job.new_inputs.items()}
        _set_shapes(job, {placeholders[split_name(name)]: options.shape[name] for name in of_cuts})
    _update_signatures(job, bound)
    if job.shell.HasField("object_graph_def") and not options.freeze:
        job.model.notes.append("only the serving graph gets the new inputs; for tf.saved_model.load too, add --freeze")


@contextmanager
def _editing(job: Job) -> Iterator[Edit]:
    """What an edit leaves unread stays for now: the options and the collections may name it."""
    edit = Edit(job.module.top.graph.marked(everywhere=FETCHABLE))
    yield edit
    job.module.top.graph = edit.commit()


def _placeholder(job: Job, graph: Graph, name: str, option: str) -> int:
    """By its own name, or by its key in a signature."""
    keys = signatures.tensors_by_key(job.shell, "inputs")
    node, _ = find_tensor(graph, keys.get(name, name), f"input for {option}")
    if graph.op(node) not in INPUTS or graph.kind(node).n_inputs is None:
        raise InputError(f"{option} takes a placeholder, and {name!r} is a {graph.op(node)}; see --cut-at")
    return node


def _set_shapes(job: Job, shapes: dict[str, Any]) -> None:
    if not shapes:
        return
    with _editing(job) as edit:
        for name, text in shapes.items():
            node = _placeholder(job, edit.graph, name, "--shape")
            try:
                shape = parse_shape(text)
            except ValueError as error:
                raise InputError(f"--shape {name}: {error}") from None
            if edit.n_inputs(node) and not is_compatible(
                shape, job.context.facts(edit.graph).of(edit.input(node, 0)).shape
            ):
                raise InputError(f"--shape {name}: the placeholder's default value has another shape")
            edit.rewrite(node, edit.catalog.modified(edit.kind(node), shape=shape))
        edit.drop_side_data()  # every recorded shape may be wrong now


def _bind(job: Job) -> set[str]:
    """Returns the names of the new constants."""
    bound = set()
    with _editing(job) as edit:
        for name, text in job.options.bind.items():
            node = _placeholder(job, edit.graph, name, "--bind")
            if edit.name(node) in map(node_name, job.options.feed):
                raise InputError(f"{name!r} cannot be both fed and bound")
            try:
                value = parse_value(text, edit.attrs(node)["dtype"])
            except ValueError as error:
                raise InputError(f"--bind {name}: {error}") from None
            shape = job.module.shapes.declared_shape(edit.kind(node))
            if value.ndim == 0 and shape and is_known(shape):  # one value fills the tensor
                value = np.broadcast_to(value, numbers(shape))
            if not is_compatible(value.shape, shape) or value.nbytes > MAX_EXPANDED_BYTES:
                raise InputError(f"--bind {name}: the value does not fit the shape {format_shape(plain_shape(shape))}")
            ordering.replace(edit, node, edit.catalog.constant(value), [])
            bound.add(edit.name(node))
    return bound


def _cut(job: Job) -> None:
    module = job.module
    if any(module.top.graph.find(node_name(name)) is None for name in job.options.cut_at):  # it may be inside a call
        module.top.graph = module.top.graph.marked(everywhere=FETCHABLE)
        job.runs += run_plan(Plan(("function",), 1, optimize_functions=False), job.context)
    job.mark_boundary()
    graph = module.top.graph
    facts = job.context.facts(graph)
    with _editing(job) as edit:
        for name in job.options.cut_at:
            tensor = node, port = find_tensor(graph, name, "tensor to cut at")
            dtype = graph.kind(node).output_type(port) or _type_read(edit, tensor)
            if dtype in (dtypes.INVALID, dtypes.RESOURCE):
                raise InputError(f"cannot cut at {name!r}: it is no tensor that could be fed")
            if _is_in_loop(graph, node):
                raise InputError(f"cannot cut at {name!r}: it is inside a while loop")
            shape = plain_shape(facts.of(tensor).shape)
            kind = edit.catalog.kind("Placeholder", dtype=dtype, shape=None if shape is None else tuple(shape))
            placeholder = edit.create(f"{graph.name(node)}_{port}", kind, [])
            edit.set_roles(placeholder, NAMED)
            edit.redirect(node, {port: (placeholder, 0)})
            if port == 0 and (len(graph.kind(node).output_types) == 1 or not graph.is_named(node)):
                _hand_over_name(edit, node, placeholder)
            job.new_inputs[name] = f"{edit.name(placeholder)}:0"


def _hand_over_name(edit: Edit, node: int, heir: int) -> None:
    """So that the tensor is fed by the name it had. Whatever waited for it has no need to now."""
    name, spare_name = edit.name(node), edit.name(heir)
    edit.rename(node, spare_name)
    edit.rename(heir, name)
    if len(edit.kind(node).output_types) == 1:
        for consumer in edit.control_consumers(node):
            edit.remove_controls(consumer, {node})


def _type_read(edit: Edit, tensor: Tensor) -> int:
    """The output of an unknown op has the type that its consumers take."""
    for consumer, slot, port in edit.consumers(tensor[0]):
        if port == tensor[1] and slot < len(types := edit.kind(consumer).input_types):
            return types[slot]
    return dtypes.INVALID


def _is_in_loop(graph: Graph, node: int) -> bool:
    depth = 0
    while True:  # any path back to a source tells
        depth += (graph.op(node) in ENTERS) - (graph.op(node) in EXITS)
        producers = [*(producer for producer, _ in graph.inputs(node)), *graph.controls(node)]
        forward = [producer for producer in producers if not graph.has(producer, NEXT_ITERATION)]
        if not forward:
            return depth > 0
        node = forward[0]


def _update_signatures(job: Job, bound: set[str]) -> None:
    graph = job.module.top.graph
    facts = job.context.facts(graph)
    for key in signatures.serving_keys(job.shell):
        signature = job.shell.signature_def[key]
        outputs = [graph.find(node_name(name)) for name in signatures.tensors_of(signature.outputs).values()]
        needed = close_fanin(graph, roots=[node for node in outputs if node is not None])
        cuts = [name for name in job.new_inputs.values() if needed[find_tensor(graph, name, "input")[0]]]
        for input_key, info in list(signature.inputs.items()):
            node = graph.find(node_name(info.name))
            if node is not None and (graph.name(node) in bound or (cuts and not needed[node])):
                del signature.inputs[input_key]
        for name in set(cuts) - set(signatures.tensors_of(signature.inputs).values()):
            info = signature.inputs[node_name(name)]
            info.name, info.dtype = name, graph.kind(find_tensor(graph, name, "input")[0]).output_type(0)
        for info in (*signature.inputs.values(), *signature.outputs.values()):
            if (node := graph.find(node_name(info.name))) is not None and (job.options.shape or info.name in cuts):
                info.tensor_shape.CopyFrom(shape_proto(facts.of((node, split_name(info.name)[1])).shape))
