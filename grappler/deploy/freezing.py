"""--freeze: drop what only training needs, and make constants of the variables that nothing writes."""

import time
from collections.abc import Hashable
from dataclasses import replace
from functools import cached_property

from grappler.deploy import initializers, objects
from grappler.deploy.handles import HandleTracer
from grappler.deploy.naming import name_after_keys
from grappler.deploy.restoring import Restoration
from grappler.deploy.saver import add_saver, can_save
from grappler.deploy.values import is_compatible
from grappler.deploy.weights import open_checkpoint, restorations_of
from grappler.errors import InputError
from grappler.formats.checkpoint import Checkpoint, StoredTensor
from grappler.functions.module import Module
from grappler.graph.core import Edit, Graph
from grappler.graph.names import node_name
from grappler.ops.traits import CASES, IFS, VARIABLES
from grappler.passes.driver import Plan, run_plan
from grappler.passes.table import passes_named
from grappler.program import collections, signatures
from grappler.program.initialization import ends_of
from grappler.program.integrity import mend_references
from grappler.program.program import Program, State
from grappler.program.resources import ITERATOR, TABLE, find_nodes, resource_name, sort_of
from grappler.program.survey import json_shape
from grappler.rewrite.context import Context
from grappler.rewrite.trace import PassRun
from grappler.schema import dtypes
from grappler.wording import format_shape
from grappler_core.flags import EFFECT, REF_OUTPUT, SWITCH

MAX_NESTED_BRANCHES = 8  # that are settled before freezing decides what is state


def freeze(program: Program, plan: Plan, context: Context) -> None:
    """`plan` is that of the passes to come: calls are inlined first only if it would inline them."""
    restorations = restorations_of(program, program.meta_graph)
    has_init_op = _keep_what_serves(program, restorations)
    program.mark_roles()
    first_passes = ("pruning", "function", "pruning") if plan.has("function") else ("pruning",)
    run_plan(replace(plan, passes=passes_named(*first_passes), n_rounds=1), context)
    if plan.has("loop") and _may_write_in_a_branch(program.module):
        names = ("loop", *first_passes[1:]) if plan.has("function") else ("loop", "pruning")
        run_plan(replace(plan, passes=passes_named(*names), n_rounds=MAX_NESTED_BRANCHES), context)
    context.trace.progress("reading the checkpoint")
    start, n_nodes = time.perf_counter(), program.module.count_nodes()
    _Freezer(program, restorations).run()

    graph, meta_graph, roles = program.module.top.graph, program.meta_graph, program.roles
    if has_init_op:
        others = [node for node in initializers.resource_nodes(graph) if graph.op(node) not in VARIABLES]
        program.state += [state for node in others if (state := _state_of(graph, node)) not in program.state]
        program.state = program.state or [State("init op", name) for name in initializers.init_op_names(meta_graph)]
    program.state += [State("asset", name) for name in collections.asset_tensors(meta_graph)]
    if not roles.fetch:
        named = [*roles.feed, *roles.keep, *program.cuts.values(), *collections.collected_names(meta_graph, graph)]
        named += [*initializers.init_op_names(meta_graph), *collections.asset_tensors(meta_graph)]
        program.module.top.graph = name_after_keys(meta_graph, graph, named)
    program.mark_roles()
    program.is_frozen = program.is_for_serving = True
    context.trace.runs.append(
        PassRun("freeze", 1, n_nodes, program.module.count_nodes(), time.perf_counter() - start, {})
    )


def release_tables(program: Program, plan: Plan, context: Context) -> None:
    """Once the passes have turned a table's lookups into gathers, it need not be filled, and is no state."""
    module, meta_graph = program.module, program.meta_graph
    before, (outputs, _) = module.top.graph, ends_of(program, module.top.graph)
    initializers.trim_init_ops(meta_graph, module, outputs + find_nodes(before, program.roles.keep))
    program.mark_roles()
    run_plan(replace(plan, passes=passes_named("pruning"), n_rounds=1), context)
    graph = module.top.graph
    if len(left := initializers.resource_nodes(graph)) < len(initializers.resource_nodes(before)):
        names = {name for node in left for name in (graph.name(node), resource_name(graph, node))}
        program.state = [state for state in program.state if state.kind != TABLE or state.name in names]
    mend_references(program)


def _may_write_in_a_branch(module: Module) -> bool:
    """If that branch is never taken, as after --bind, its variables are no state."""
    graphs = [scope.graph for scope in module.scopes()]
    has_branches = any(graph.has_any(SWITCH) or graph.kinds_with_ops(IFS | CASES) for graph in graphs)
    return has_branches and any(_writes(kind.op) for graph in graphs for kind in graph.kinds_having(EFFECT))


def _writes(op: str) -> bool:
    return any(word in op for word in ("Assign", "Scatter", "Apply", "Rng"))


def _state_of(graph: Graph, node: int) -> State:
    if sort_of(graph.op(node)) == ITERATOR:
        return State(ITERATOR, graph.name(node), "--cut-at makes its tensors inputs")
    return State(TABLE, graph.name(node))


def _keep_what_serves(program: Program, restorations: dict[str, Restoration]) -> bool:
    """Strip the MetaGraph of all that its outputs do not need. Returns whether it still has an init op."""
    meta_graph, roles, module = program.meta_graph, program.roles, program.module
    outputs = {
        key: signatures.tensors_of(meta_graph.signature_def[key].outputs).values()
        for key in signatures.serving_keys(meta_graph)
    }
    if roles.fetch and not program.is_for_serving:  # else the caller chose the signatures
        fetched = set(map(node_name, roles.fetch))
        outputs = {key: names for key, names in outputs.items() if fetched.issuperset(map(node_name, names))}
    if not outputs and not roles.fetch:
        from grappler.program.guesses import hint_at_outputs

        hint = hint_at_outputs(module.graph_read, module.library)
        raise InputError(f"--freeze needs --fetch, since the model has no signature{hint}")
    signatures.keep_signatures(meta_graph, outputs)
    if program.source.header.HasField("object_graph_def"):
        objects.name_anonymous_tables(module, ends_of(program, module.top.graph)[0])
    initializers.move_init_op_to_collection(meta_graph)
    initializers.adopt_initializers(program, restorations)
    for field in ("saver_def", "object_graph_def"):
        meta_graph.ClearField(field)
    collections.keep_only(meta_graph, (*collections.INIT_KEYS, *collections.ASSET_KEYS))

    names = [*roles.fetch, *roles.keep, *(name for names in outputs.values() for name in names)]
    has_init_op = initializers.trim_init_ops(meta_graph, module, find_nodes(module.top.graph, names))
    graph = module.top.graph
    initializers.trim_assets(meta_graph, graph, find_nodes(graph, names + initializers.init_op_names(meta_graph)))
    return has_init_op


class _Freezer:
    def __init__(self, program: Program, restorations: dict[str, Restoration]) -> None:
        self._program, self._restorations = program, restorations
        self._edit = Edit(program.module.top.graph)

    @cached_property
    def _checkpoint(self) -> Checkpoint:
        return open_checkpoint(self._program)

    def run(self) -> None:
        edit, graph = self._edit, self._edit.graph
        resources = {node: resource_name(graph, node) for node in initializers.resource_nodes(graph)}
        for node in graph.with_ops(VARIABLES):
            if "dtype" not in graph.kind(node).attrs:
                raise InputError(f"the variable {graph.name(node)!r} has no dtype attribute")
        variables = {node: name for node, name in resources.items() if self._is_variable(node)}
        tracer = HandleTracer(self._program.module.library)
        flow = tracer.trace(edit, {(node, 0): name for node, name in variables.items()})
        # A fetched reference is read like any other, but a fetched handle must stay a handle.
        fetched = (
            tensor for tensor in flow.labels if graph.is_named(tensor[0]) and not graph.has(tensor[0], REF_OUTPUT)
        )
        written = flow.escaped | set(map(flow.labels.get, fetched)) | self._held_by_functions(set(variables.values()))

        frozen = {node: name for node, name in variables.items() if name in self._restorations and name not in written}
        constants = {node: edit.catalog.stored_constant(*self._read(node, name)[0]) for node, name in frozen.items()}
        tracer.convert(edit, flow, {name: edit.attrs(node)["dtype"] for node, name in frozen.items()})
        for node, constant in constants.items():
            edit.rewrite(node, constant)
        self._save({name: node for node, name in resources.items() if node not in frozen}, written)
        self._program.module.top.graph = edit.commit()
        if frozen or self._program.new_checkpoint:
            self._program.file.mapped += self._checkpoint.files

    def _is_variable(self, node: int) -> bool:
        return self._edit.op(node) in VARIABLES and self._edit.kind(node).n_inputs == 0

    def _held_by_functions(self, at_top: set[str]) -> set[str]:
        """A function can reach a variable by its name alone."""
        bodies = [scope.graph for scope in self._program.module.scopes() if scope.name]
        names = {resource_name(body, node) for body in bodies for node in body.with_ops(VARIABLES)}
        if hidden := (names & self._restorations.keys()) - at_top:
            raise InputError(f"cannot freeze the variable {min(hidden)!r}: only a function that stays holds it")
        return names

    def _save(self, staying: dict[str, int], written: set[Hashable]) -> None:
        """Give the resources that stay a saver, and list them for the message that refuses one file."""
        program, edit, saved = self._program, self._edit, {}
        for name, node in staying.items():
            if restoration := self._restorations.get(name):
                if not can_save(edit, node, restoration.kind):
                    raise InputError(f"cannot freeze {name!r}: the saver restores a {edit.op(node)} in its own way")
                saved[node] = restoration.kind, self._read(node, name)
            if self._is_variable(node):
                program.state.append(State("variable", name, "written" if name in written else "not in the checkpoint"))
            elif node in saved:
                program.state.append(State("table", name))
        program.new_checkpoint = add_saver(
            edit, program.meta_graph, saved, list(filter(self._is_variable, staying.values()))
        )

    def _read(self, node: int, name: str) -> list[StoredTensor]:
        tensors = []
        for saved in self._restorations[name].tensors:
            if saved is None:
                raise InputError(
                    f"cannot freeze: the saver computes {name!r} instead of copying it from the checkpoint"
                )
            tensors.append(self._checkpoint.read(*saved))
        if self._edit.op(node) in VARIABLES:
            self._check_fit(node, name, tensors[0])
        return tensors

    def _check_fit(self, node: int, name: str, tensor: StoredTensor) -> None:
        kind = self._edit.kind(node)
        shape = self._program.module.shapes.declared_shape(kind)
        if not is_compatible(tensor.shape, shape):
            raise InputError(
                f"shape mismatch: the variable {name!r} is {format_shape(json_shape(shape))}, "
                f"but the checkpoint holds {format_shape(tensor.shape)}"
            )
        if tensor.dtype != kind.attrs["dtype"]:
            raise InputError(
                f"type mismatch: the variable {name!r} is {dtypes.name_of(kind.attrs['dtype'])}, "
                f"but the checkpoint holds {dtypes.name_of(tensor.dtype)}"
            )
