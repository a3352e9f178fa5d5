"""--shape, --bind and --cut-at: what a model takes as input."""

from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from typing import Any

import numpy as np

from grappler.deploy.branch_cuts import guard_merges
from grappler.deploy.contradictions import check_shapes
from grappler.deploy.values import is_compatible, parse_shape, parse_value
from grappler.errors import InputError
from grappler.graph.attributes import shape_proto
from grappler.graph.core import Edit, Graph, Tensor
from grappler.graph.names import find_tensor, node_name, split_name, suggest
from grappler.graph.tensors import MAX_EXPANDED_BYTES
from grappler.ops.dims import is_known, numbers
from grappler.ops.traits import ENTERS, EXITS, INPUTS
from grappler.passes.driver import Plan, run_plan
from grappler.passes.table import passes_named
from grappler.program import signatures
from grappler.program.program import Program
from grappler.program.survey import json_shape
from grappler.rewrite import views
from grappler.rewrite.context import Context
from grappler.schema import dtypes
from grappler.wording import format_shape
from grappler_core import ordering
from grappler_core.flags import FETCHABLE, NAMED, NEXT_ITERATION, SWITCH
from grappler_core.prune import close_fanin


def change_inputs(
    program: Program, cut_at: Sequence[str], bind: Mapping[str, Any], shapes: Mapping[str, Any], context: Context
) -> None:
    # Shapes go first, since those of the cuts follow from them, but for the shapes given to cuts.
    of_cuts = {name for name in shapes if split_name(name) in map(split_name, cut_at)}
    _set_shapes(program, {name: shape for name, shape in shapes.items() if name not in of_cuts}, context)
    bound = _bind(program, bind)
    if cut_at:
        _cut(program, cut_at, context)
        placeholders = {split_name(name): placeholder for name, placeholder in program.cuts.items()}
        _set_shapes(program, {placeholders[split_name(name)]: shapes[name] for name in of_cuts}, context)
    _update_signatures(program, bound, bool(shapes), context)
    if shapes:
        check_shapes(program, context.trace.notes)


def start_at_feeds(program: Program) -> None:
    """A converted model's inputs are always given, so a node that every run feeds becomes a placeholder."""
    graph, meta_graph = program.module.top.graph, program.meta_graph
    by_signature = [
        {info.name: info for info in meta_graph.signature_def[key].inputs.values() if info.name}
        for key in signatures.serving_keys(meta_graph)
    ]
    shapes: dict[str, Any] = dict.fromkeys(program.roles.feed)
    for name, info in by_signature[0].items() if by_signature else ():
        if all(name in inputs for inputs in by_signature):
            sizes = tuple([None if dim.size < 0 else dim.size for dim in info.tensor_shape.dim])
            shapes[name] = sizes or None  # old signatures leave it out, which reads as a scalar's
    for name, shape in shapes.items():
        graph = program.module.top.graph
        node = graph.find(node_name(name))
        if node is not None and graph.op(node) not in INPUTS and len(graph.kind(node).output_types) == 1:
            with _editing(program) as edit:
                edit.remove_controls(node, set(edit.controls(node)))
                dtype = graph.kind(node).output_type(0)
                edit.rewrite(node, edit.catalog.kind("Placeholder", dtype=dtype, shape=shape), [])


@contextmanager
def _editing(program: Program) -> Iterator[Edit]:
    """What an edit leaves unread stays for now: the options and the collections may name it."""
    edit = Edit(program.module.top.graph.marked(everywhere=FETCHABLE))
    yield edit
    program.module.top.graph = edit.commit()


def _placeholder(program: Program, graph: Graph, name: str, option: str) -> int:
    """By its own name, or by its key in a signature."""
    keys = signatures.tensors_by_key(program.meta_graph, "inputs")
    is_unknown = name not in keys and graph.find(node_name(name)) is None
    if is_unknown and (hint := suggest(name, [*map(graph.name, graph.with_ops(INPUTS)), *keys])):
        raise InputError(f"unknown input for {option} {name!r}{hint}")
    node, _ = find_tensor(graph, keys.get(name, name), f"input for {option}")
    if graph.op(node) not in INPUTS or graph.kind(node).n_inputs is None:
        raise InputError(f"{option} takes a placeholder, and {name!r} is a {graph.op(node)}; see --cut-at")
    return node


def _set_shapes(program: Program, shapes: dict[str, Any], context: Context) -> None:
    if not shapes:
        return
    with _editing(program) as edit:
        for name, text in shapes.items():
            node = _placeholder(program, edit.graph, name, "--shape")
            try:
                shape = parse_shape(text)
            except ValueError as error:
                raise InputError(f"--shape {name}: {error}") from None
            if edit.n_inputs(node) and not is_compatible(
                shape, context.facts(edit.graph).of(edit.input(node, 0)).shape
            ):
                raise InputError(f"--shape {name}: the placeholder's default value has another shape")
            edit.rewrite(node, edit.catalog.modified(edit.kind(node), shape=shape))
            if shape == () and program.module.shapes.declared_shape(edit.kind(node)) is None:
                _read_as_scalar(edit, node)
        edit.drop_side_data()  # every recorded shape may be wrong now


def _read_as_scalar(edit: Edit, placeholder: int) -> None:
    """In an old graph, a placeholder's empty shape means any shape."""
    no_sizes = ordering.add_constant(edit, "/no_sizes", np.zeros(0, np.int32), placeholder)
    scalar = edit.add_op(
        "/scalar", "Reshape", [(placeholder, 0), no_sizes], placeholder, T=edit.dtype((placeholder, 0))
    )
    edit.redirect(placeholder, {0: scalar})


def _bind(program: Program, values: Mapping[str, Any]) -> set[str]:
    """Returns the names of the new constants."""
    bound = set()
    with _editing(program) as edit:
        for name, text in values.items():
            node = _placeholder(program, edit.graph, name, "--bind")
            if edit.name(node) in map(node_name, program.roles.feed):
                raise InputError(f"{name!r} cannot be both fed and bound")
            try:
                value = parse_value(text, edit.attrs(node)["dtype"])
            except ValueError as error:
                raise InputError(f"--bind {name}: {error}") from None
            shape = program.module.shapes.declared_shape(edit.kind(node))
            if value.ndim == 0 and shape and is_known(shape):  # one value fills the tensor
                value = np.broadcast_to(value, numbers(shape))
            if not is_compatible(value.shape, shape) or value.nbytes > MAX_EXPANDED_BYTES:
                raise InputError(f"--bind {name}: the value does not fit the shape {format_shape(json_shape(shape))}")
            ordering.replace(edit, node, edit.catalog.constant(value), [])
            bound.add(edit.name(node))
    return bound


def inline_calls(context: Context) -> None:
    """So that the nodes inside them can be named. Nothing is pruned."""
    top = context.module.top
    top.graph = top.graph.marked(everywhere=FETCHABLE)
    run_plan(Plan(passes_named("function"), 1, optimize_functions=False), context)


def _cut(program: Program, names: Sequence[str], context: Context) -> None:
    module = program.module
    if any(module.top.graph.find(node_name(name)) is None for name in names):  # it may be inside a call
        inline_calls(context)
    graph = module.top.graph
    tensors = [find_tensor(graph, name, "tensor to cut at") for name in names]
    for name, (node, _) in zip(names, tensors, strict=True):
        if _is_in_loop(graph, node):
            raise InputError(f"cannot cut at {name!r}: it is inside a while loop")
    if graph.has_any(SWITCH):
        with _editing(program) as edit:
            guard_merges(edit, views.Graph(graph, module.shapes.analyze), tensors)
    program.mark_roles()
    graph = module.top.graph
    facts = context.facts(graph)
    with _editing(program) as edit:
        for name in names:
            tensor = node, port = find_tensor(graph, name, "tensor to cut at")
            dtype = graph.kind(node).output_type(port) or _type_read(edit, tensor)
            if dtype in (dtypes.INVALID, dtypes.RESOURCE):
                raise InputError(f"cannot cut at {name!r}: it is no tensor that could be fed")
            shape = json_shape(facts.of(tensor).shape)
            kind = edit.catalog.kind("Placeholder", dtype=dtype, shape=None if shape is None else tuple(shape))
            placeholder = edit.create(f"{graph.name(node)}_{port}", kind, [])
            edit.set_roles(placeholder, NAMED)
            edit.redirect(node, {port: (placeholder, 0)})
            if port == 0 and (len(graph.kind(node).output_types) == 1 or not graph.is_named(node)):
                _hand_over_name(edit, node, placeholder)
            program.cuts[name] = f"{edit.name(placeholder)}:0"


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


def _update_signatures(program: Program, bound: set[str], has_new_shapes: bool, context: Context) -> None:
    graph = program.module.top.graph
    facts = context.facts(graph)
    for key in signatures.serving_keys(program.meta_graph):
        signature = program.meta_graph.signature_def[key]
        outputs = [graph.find(node_name(name)) for name in signatures.tensors_of(signature.outputs).values()]
        needed = close_fanin(graph, roots=[node for node in outputs if node is not None])
        cuts = [name for name in program.cuts.values() if needed[find_tensor(graph, name, "input")[0]]]
        for input_key, info in list(signature.inputs.items()):
            node = graph.find(node_name(info.name))
            if node is not None and (graph.name(node) in bound or (cuts and not needed[node])):
                del signature.inputs[input_key]
        for name in set(cuts) - set(signatures.tensors_of(signature.inputs).values()):
            info = signature.inputs[node_name(name)]
            info.name, info.dtype = name, graph.kind(find_tensor(graph, name, "input")[0]).output_type(0)
        for info in (*signature.inputs.values(), *signature.outputs.values()):
            if (node := graph.find(node_name(info.name))) is not None and (has_new_shapes or info.name in cuts):
                info.tensor_shape.CopyFrom(shape_proto(facts.of((node, split_name(info.name)[1])).shape))
