"""--state-as-io: the caller keeps a model's state. Each written variable becomes an input and an output."""

from copy import copy, deepcopy
from functools import cached_property

from grappler.deploy import initializers
from grappler.deploy.handles import HandleTracer
from grappler.deploy.naming import node_name_for
from grappler.deploy.state.threader import Threader
from grappler.deploy.weights import open_checkpoint, restorations_of
from grappler.errors import InputError
from grappler.functions.body import Scope
from grappler.graph.attributes import shape_proto
from grappler.graph.core import Edit, Graph, Tensor
from grappler.graph.names import find_tensor, node_name
from grappler.ops.traits import REF_VARIABLES, VARIABLES
from grappler.passes.driver import Plan, run_plan
from grappler.passes.table import passes_named
from grappler.program import signatures
from grappler.program.initialization import init_op_of
from grappler.program.program import Program
from grappler.program.resources import VARIABLE, Resource, Resources, find_nodes, resource_name
from grappler.rewrite.context import Context, Settings
from grappler_core.flags import FETCHABLE, NAMED, ROLES
from grappler_core.prune import close_fanin, forward_inputs

INPUT_SUFFIX, OUTPUT_SUFFIX = "_in", "_out"

_MAX_NESTED_BRANCHES = 8


def state_stems(graph: Graph) -> dict[str, str]:
    """By resource name: what each variable's input and output would be called, but for their suffixes."""
    stems: dict[str, str] = {}
    taken = set[str]()
    for name in sorted({resource_name(graph, node) for node in graph.with_ops(VARIABLES)}):
        stem = node_name_for(name).replace("/", "_")
        while stem in taken or any(graph.find(stem + suffix) is not None for suffix in (INPUT_SUFFIX, OUTPUT_SUFFIX)):
            stem += "_state"
        stems[name] = stem
        taken.add(stem)
    return stems


def make_state_io(program: Program, notes: list[str]) -> None:
    """Before freezing, which drops all that still names these variables: their savers and initializers."""
    groups = _output_groups(program)
    graph = program.module.top.graph.marked(everywhere=FETCHABLE)
    outputs = [node for nodes in groups.values() for node in nodes]
    if not (written := _written_variables(program, outputs)):
        notes.append("--state-as-io changed nothing, since the outputs write no variable")
        return
    program.first_roles, program.has_state_as_io = deepcopy(program.roles), True
    converter = _Converter(program, graph, outputs, written)
    for key, nodes in groups.items():
        converter.add_ends(key, nodes)
    program.module.top.graph = converter.edit.commit()
    pairs = [f"{stem}{OUTPUT_SUFFIX} -> {stem}{INPUT_SUFFIX}" for stem in map(converter.stems.get, sorted(written))]
    notes.append(
        f"feed each state's output to its input in the next call: {', '.join(pairs)}. "
        "An input that is not fed has the value that the model started from"
    )


def _output_groups(program: Program) -> dict[str | None, list[int]]:
    """The nodes that run together: by signature, and under None the fetches."""
    graph, fetches = program.module.top.graph, program.roles.fetch
    groups: dict[str | None, list[int]] = {}
    for key in signatures.serving_keys(program.meta_graph):
        names = signatures.tensors_of(program.meta_graph.signature_def[key].outputs).values()
        if not fetches or program.is_for_serving or set(map(node_name, names)) <= set(map(node_name, fetches)):
            groups[key] = find_nodes(graph, names)
    return ({None: [find_tensor(graph, name, "fetch")[0] for name in fetches]} if fetches else {}) | groups


def _written_variables(program: Program, outputs: list[int]) -> set[str]:
    """Judged on a copy that has lost the branches which are never taken, as after --bind."""
    module = copy(program.module)
    module.top = Scope("", module.top.graph.marked(dict.fromkeys(outputs, NAMED), cleared=ROLES))
    module.exported = []
    plan = Plan(passes_named("pruning", "function", "loop"), _MAX_NESTED_BRANCHES, optimize_functions=False)
    run_plan(plan, Context(module, Settings(erase_noinline=True, one_device=True)))
    graph = module.top.graph
    variables = {(node, 0): resource_name(graph, node) for node in graph.with_ops(VARIABLES)}
    escaped = HandleTracer(module.library).trace(Edit(graph), dict(variables)).escaped
    return {name for name in variables.values() if name in escaped}


class _Converter:
    def __init__(self, program: Program, graph: Graph, outputs: list[int], written: set[str]) -> None:
        self._program, self._graph, self.edit = program, graph, Edit(graph)
        self.stems = state_stems(graph) | state_stems(program.module.graph_read)
        self._needed = close_fanin(graph, roots=outputs)
        self._nodes = {
            node: name for node in graph.with_ops(VARIABLES) if (name := resource_name(graph, node)) in written
        }
        self._check_top_graph_holds_them(outputs, written)
        self._inputs: dict[str, int] = {}
        self._outputs: dict[tuple[str, Tensor], int] = {}
        for node, name in self._nodes.items():
            if name not in self._inputs:
                self._inputs[name] = self._add_input(node, name)
        for node, name in self._nodes.items():
            self._replace(node, self._inputs[name])
        references = {name for node, name in self._nodes.items() if graph.op(node) in REF_VARIABLES}
        self._threader = Threader(program.module.library, self.edit, self._nodes, references)
        self._threader.run(self._needed)
        for node in outputs:
            if (held := self._threader.variable_at((node, 0))) is not None and held not in references:
                raise InputError(f"--state-as-io: the output {graph.name(node)!r} is the handle of {held!r}")

    def _check_top_graph_holds_them(self, outputs: list[int], written: set[str]) -> None:
        library, graph = self._program.module.library, self._graph
        needed = forward_inputs(graph.marked(dict.fromkeys(outputs, NAMED), cleared=ROLES), self._needed)
        for function in library.reachable(library.named_by_graph(needed)):
            body = function.body.graph if function.body else None
            if body and (held := written & {resource_name(body, node) for node in body.with_ops(VARIABLES)}):
                raise InputError(f"--state-as-io: the function {function.name!r} holds {min(held)!r} by its name")

    def _add_input(self, variable: int, name: str) -> int:
        edit, kind = self.edit, self._graph.kind(variable)
        shape = self._program.module.shapes.declared_shape(kind)
        placeholder = edit.catalog.kind("PlaceholderWithDefault", dtype=kind.attrs["dtype"], shape=shape)
        return edit.create(self.stems[name] + INPUT_SUFFIX, placeholder, [self._start_of(name)])

    @cached_property
    def _resources(self) -> Resources:
        return Resources(self._program.module, self._graph, self._program.meta_graph)

    @cached_property
    def _saved(self) -> dict[str, Tensor]:
        """A constant for each variable that loading restores."""
        program, edit, constants = self._program, self.edit, {}
        restorations = restorations_of(program)
        if names := [name for name in dict.fromkeys(self._nodes.values()) if name in restorations]:
            checkpoint = open_checkpoint(program)
            for name in names:
                if (saved := restorations[name].tensors[0]) is None:
                    raise InputError(f"--state-as-io: the saver computes {name!r} instead of copying it")
                value = checkpoint.read(program.averages.get(saved.key, saved.key), saved.slice_spec)
                constants[name] = edit.create(f"{self.stems[name]}_start", edit.catalog.stored_constant(*value), []), 0
            program.file.mapped += checkpoint.files
        return constants

    def _start_of(self, name: str) -> Tensor:
        """The value after loading: the init op runs last."""
        graph, meta_graph, resource = self._graph, self._program.meta_graph, Resource(VARIABLE, name)
        init_ops = find_nodes(graph, init_op_of(meta_graph) + initializers.init_op_names(meta_graph))
        at_loading = close_fanin(graph, roots=init_ops)
        writes = [node for node in self._resources.initializers.get(resource, ()) if at_loading[node]]
        if not writes and name in self._saved:
            return self._saved[name]
        writes = writes or [node for node in self._resources.for_a_loader(resource) if not self._needed[node]]
        if len(writes) != 1 or graph.op(writes[0]) not in ("Assign", "AssignVariableOp"):
            raise InputError(
                f"--state-as-io finds no value for {name!r} to start from: the saver does not restore it, "
                "or several nodes initialize it"
            )
        return graph.inputs(writes[0])[1]

    def _replace(self, variable: int, state: int) -> None:
        """What no output needs gets a copy of the variable, and so stays well formed until it is pruned."""
        edit, kind = self.edit, self._graph.kind(variable)
        copy = edit.create(f"{edit.name(variable)}/stored", kind, [])
        for consumer, slot, _ in edit.consumers(variable):
            if consumer < self._graph.n_nodes and not self._needed[consumer]:
                edit.set_input(consumer, slot, (copy, 0))
        edit.rewrite(variable, edit.catalog.kind("Identity", T=kind.attrs["dtype"]), [(state, 0)])

    def add_ends(self, signature: str | None, outputs: list[int]) -> None:
        """A pair for each variable that these outputs read or write."""
        program, edit = self._program, self.edit
        needed = close_fanin(self._graph, roots=outputs)
        for name in sorted({name for node, name in self._nodes.items() if needed[node]}):
            state, stem = self._inputs[name], self.stems[name]
            dtype, final = edit.attrs(state)["dtype"], self._threader.value_after(outputs, name)
            if (name, final) not in self._outputs:
                self._outputs[name, final] = edit.create(
                    stem + OUTPUT_SUFFIX, edit.catalog.kind("Identity", T=dtype), [final]
                )
            output = self._outputs[name, final]
            edit.set_roles(output, FETCHABLE)
            if program.roles.fetch:
                program.roles.feed = list(dict.fromkeys([*program.roles.feed, edit.name(state)]))
                program.roles.fetch = list(dict.fromkeys([*program.roles.fetch, edit.name(output)]))
            if signature is None:
                continue
            entry = program.meta_graph.signature_def[signature]
            for infos, key, node in ((entry.inputs, INPUT_SUFFIX, state), (entry.outputs, OUTPUT_SUFFIX, output)):
                if stem + key in infos:
                    raise InputError(f"--state-as-io: the signature {signature!r} already has the key {stem + key!r}")
                info = infos[stem + key]
                info.name, info.dtype = f"{edit.name(node)}:0", dtype
                info.tensor_shape.CopyFrom(shape_proto(edit.attrs(state)["shape"]))
