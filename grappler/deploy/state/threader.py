"""Hands a variable's value from each write to the reads and writes that follow it, through calls and control flow."""

from collections.abc import Container, Iterable, Mapping
from dataclasses import replace
from typing import NamedTuple, NoReturn, TypeAlias

import numpy as np

from grappler import protos
from grappler.deploy.handles import MAX_NESTING, Flow, HandleTracer
from grappler.deploy.state.loops import Loop, find_loops, in_order, is_loop_switch
from grappler.deploy.state.versions import Branch, Version, latest
from grappler.deploy.state.writes import WRITES, make_pure
from grappler.errors import InputError
from grappler.functions.calls import USES_FUNCTION, first_argument, with_functions
from grappler.functions.cloning import clone
from grappler.functions.function import Function
from grappler.functions.library import Library
from grappler.graph.catalog import RESULT_OP
from grappler.graph.core import Edit, Tensor
from grappler.ops.groups import VARIABLE_READS
from grappler.ops.traits import ENTERS, EXITS, WHILES
from grappler.program.resources import origin
from grappler.schema.dtypes import Array
from grappler.schema.messages import serialize
from grappler_core.flags import IDENTITY, IDENTITY_N, MERGE, NAMED, RESULT, SWITCH

_Arguments: TypeAlias = tuple[tuple[int, str, int], ...]  # (index, variable, dtype) of each handle that a call takes
_Past: TypeAlias = frozenset[tuple[str, Version]]  # of a node: what it knows to have been written


class _Threaded(NamedTuple):
    """A function that takes values in place of handles."""

    function: Function
    returned: dict[int, str]  # the variable of each result that was a handle, and now is its last value
    written: set[str]


class Threader:
    """Of one graph. `sources` are the nodes that gave the variables, and by now give their first values.

    Whatever handed a handle on hands the value on. A reference is read by the node that computes with it, as in
    TensorFlow, where an Identity shares the variable's buffer.
    """

    def __init__(
        self,
        library: Library,
        edit: Edit,
        sources: Mapping[int, str],
        references: Container[str] = (),
        caller: "Threader | None" = None,
    ) -> None:
        self._library, self._edit, self._graph, self._references = library, edit, edit.graph, references
        self._threaded: dict[tuple[Function, _Arguments, bool], _Threaded] = caller._threaded if caller else {}
        self._nesting: int = caller._nesting + 1 if caller else 0
        self._first = {name: Version((node, 0)) for node, name in reversed(list(sources.items()))}
        self._carried = {(node, 0): (name, self._first[name]) for node, name in sources.items()}
        self._sources = sources
        self._loops: dict[int, Loop] = {}
        self._routes: dict[Tensor, Tensor] = {}  # what each Switch or Enter on a handle's way takes
        self._pasts: dict[int, _Past] = {}
        self._branches: dict[int, Branch] = {}
        self.written: set[str] = set()

    def run(self, is_needed: Array | None = None) -> None:
        graph = self._graph
        nodes = list(range(graph.n_nodes)) if is_needed is None else np.flatnonzero(is_needed).tolist()
        self._loops = find_loops(graph, nodes, self._sources)
        for node in in_order(graph, nodes, self._loops):
            inputs = graph.inputs(node)
            if graph.has(node, MERGE) and len(inputs) > 1 and max(inputs)[0] < node:  # else it is a loop's
                self._merge(node)
                continue
            producers = [*(producer for producer, _ in inputs), *graph.controls(node)]
            self._pasts[node] = self._past_of(producers)
            self._branches[node] = frozenset().union(
                *map(self._branch_of, inputs), *(self._branches.get(other, ()) for other in graph.controls(node))
            )
            if node in self._loops:
                self._follow_loop(node, self._loops[node])
            if taken := {
                slot: self._carried[tensor][0] for slot, tensor in enumerate(inputs) if tensor in self._carried
            }:
                self._convert(node, taken)

    def variable_at(self, tensor: Tensor) -> str | None:
        return self._carried[tensor][0] if tensor in self._carried else None

    def value_after(self, nodes: Iterable[int], variable: str) -> Tensor:
        return self._version(self._past_of(nodes), variable).tensor

    def _past_of(self, nodes: Iterable[int]) -> _Past:
        pasts = {past for node in nodes if (past := self._pasts.get(node))}
        return pasts.pop() if len(pasts) == 1 else frozenset().union(*pasts)

    def _branch_of(self, tensor: Tensor) -> Branch:
        graph, (node, port) = self._graph, tensor
        branch = self._branches.get(node, frozenset())
        if graph.has(node, SWITCH) and len(inputs := graph.inputs(node)) == 2 and not is_loop_switch(graph, node):
            return branch | {(origin(graph, inputs[1]), port)}
        return branch

    def _version(self, past: _Past, variable: str) -> Version:
        return latest(variable, [self._first[variable], *(version for name, version in past if name == variable)])

    def _record(self, node: int, variable: str, tensor: Tensor) -> Version:
        previous, past = self._version(self._pasts[node], variable), self._pasts[node]
        version = Version(tensor, previous.writes | {self._graph.name(node)}, self._branches[node], previous)
        self._pasts[node] = frozenset({(variable, version), *(entry for entry in past if entry[0] != variable)})
        self.written.add(variable)
        return version

    def _value(self, handle: Tensor, version: Version) -> Tensor:
        """That version, in the branch and the loop where the handle is."""
        edit, route = self._edit, []
        while (
            self._carried[handle][1] is not version and handle in self._routes and not self._is_inside(version, handle)
        ):
            route.append(handle)
            handle = self._routes[handle]
        value = handle if self._carried[handle][1] is version else version.tensor
        for node, port in reversed(route):
            if not self._graph.has(node, IDENTITY | IDENTITY_N):
                value = edit.add("/later", edit.kind(node), [value, *edit.inputs(node)[1:]], node), port
        return value

    def _is_inside(self, version: Version, handle: Tensor) -> bool:
        """Whether the version is of the loop that the handle enters here."""
        loop = self._loops.get(handle[0])
        return loop is not None and self._carried[handle][0] in loop.written and loop.name in version.writes

    def _follow_loop(self, node: int, loop: Loop) -> None:
        edit, graph = self._edit, self._graph
        if graph.has(node, MERGE):
            enter, past = min(graph.inputs(node))[0], self._past_of(loop.enters)
            for variable in sorted(loop.written - loop.at_start.keys()):
                before = self._version(past, variable)
                value = self._gated(before.tensor, edit.input(enter, 0), enter)
                loop.open(edit, enter, variable, value, before, self._branches[node])
            self._pasts[node] |= frozenset(loop.at_start.items())
        elif graph.has(node, SWITCH):
            for variable in sorted(loop.written - loop.in_body.keys()):
                loop.enter_body(edit, node, variable, self._version(self._pasts[node], variable))
            self._pasts[node] |= frozenset(loop.in_body.items())
        elif graph.op(node) in EXITS:
            past = self._past_of([node, *loop.back_edges])
            for variable in sorted(loop.written - loop.at_exit.keys()):
                loop.close(edit, variable, self._version(past, variable))
            self._pasts[node] = past | frozenset(loop.at_exit.items())

    def _read(self, node: int, slot: int, past: _Past) -> Tensor:
        """Give the input the value that its variable has by then. The node still waits for what it did."""
        edit, handle = self._edit, self._graph.inputs(node)[slot]
        value = self._value(handle, self._version(past, self._carried[handle][0]))
        if value != handle:
            gate = edit.add_op("/handle", "Identity", [handle], node, T=edit.dtype(value))
            value = edit.add_op("/value", "Identity", [value], node, T=edit.dtype(value))
            edit.add_control(value[0], gate[0])
            edit.set_input(node, slot, value)
        return value

    def _convert(self, node: int, taken: dict[int, str]) -> None:
        edit, graph, op = self._edit, self._graph, self._graph.op(node)
        values = {slot: self._read(node, slot, self._pasts[node]) for slot in taken}
        held = {slot: name for slot, name in taken.items() if not self._takes_value(node, slot, name)}
        is_plain = 0 in taken and held.keys() <= {0} and graph.kind(node).n_inputs == len(graph.inputs(node))
        if graph.has(node, RESULT):
            return  # it gets the last value, once that is known
        if is_plain and op in WRITES:
            self._check_loops_carry_it(node, 0)
            make_pure(edit, node, values[0])
            version = self._record(node, taken[0], (node, 0))
            if graph.kind(node).output_types:
                self._carried[node, 0] = taken[0], version
        elif is_plain and op in VARIABLE_READS:
            flow = Flow({values[0]: taken[0]}, [node], set())
            HandleTracer(self._library).convert(edit, flow, {taken[0]: edit.dtype(values[0])})
        elif graph.has(node, IDENTITY_N):
            edit.rewrite(node, edit.catalog.kind(op, T=tuple(map(edit.dtype, edit.inputs(node)))))
            self._hand_on(node, {slot: slot for slot in taken})
        elif is_plain and (graph.has(node, IDENTITY | SWITCH) or (op in ENTERS and graph.attrs(node)["is_constant"])):
            kind = edit.catalog.modified(graph.kind(node), op.removeprefix("Ref"), T=edit.dtype(values[0]))
            edit.rewrite(node, kind)
            self._hand_on(node, dict.fromkeys(range(len(kind.output_types)), 0))
        elif held:
            self._convert_call(node, held)

    def _hand_on(self, node: int, slots_by_port: dict[int, int]) -> None:
        for port, slot in slots_by_port.items():
            handle = self._routes[node, port] = self._graph.inputs(node)[slot]
            variable = self._carried[handle][0]
            self._carried[node, port] = variable, self._version(self._pasts[node], variable)

    def _takes_value(self, node: int, slot: int, variable: str) -> bool:
        """Where a reference goes to an input that takes a value, it is simply read."""
        if variable not in self._references or (signature := self._graph.kind(node).signature) is None:
            return False
        arguments = signature.op_def.input_arg
        if signature.fixed_n_inputs is not None:
            arguments = arguments[slot : slot + 1]
        return not any(argument.is_ref for argument in arguments)

    def _check_loops_carry_it(self, node: int, slot: int) -> None:
        handle = self._graph.inputs(node)[slot]
        version = self._version(self._pasts[node], variable := self._carried[handle][0])
        while handle in self._routes:
            if self._graph.op(handle[0]) in ENTERS and not self._is_inside(version, handle):
                self._refuse(node, variable, "writes it from a call inside a loop of TensorFlow 1")
            handle = self._routes[handle]

    def _refuse(self, node: int, variable: str, reason: str = "needs the variable itself") -> NoReturn:
        raise InputError(
            f"--state-as-io cannot make {variable!r} an input: the {self._graph.op(node)} {self._graph.name(node)!r} "
            f"{reason}. Without the option, a SavedModel folder can hold it"
        )

    def _merge(self, node: int) -> None:
        """At the end of a cond, a Merge of its own gives each variable the value from the branch that ran."""
        edit, graph, inputs = self._edit, self._graph, self._graph.inputs(node)
        branch = self._branches[node] = frozenset.intersection(*map(self._branch_of, inputs))
        pasts = [self._past_of([producer, *graph.controls(node)]) for producer, _ in inputs]
        if taken := {slot: self._carried[tensor][0] for slot, tensor in enumerate(inputs) if tensor in self._carried}:
            if any(name not in self._references for name in taken.values()):
                self._refuse(node, min(taken.values()))
            for slot in taken:
                self._read(node, slot, pasts[slot])
        if graph.op(node) == "RefMerge":
            edit.rewrite(node, edit.catalog.modified(graph.kind(node), "Merge"))
        merged = {}
        for variable in sorted({name for past in pasts for name, _ in past}):
            own = [self._version(past, variable) for past in pasts]
            # A write outside the cond has happened, even if only the other branch waits for it.
            shared = merged[variable] = latest(variable, [version.as_seen_from(branch) for version in own])
            own = [latest(variable, [version, shared]) for version in own]
            if any(version is not shared for version in own):
                values = [
                    self._gated(version.tensor, gate, node)
                    for version, gate in zip(own, edit.inputs(node), strict=True)
                ]
                value = edit.add_op("/state", "Merge", values, node, T=edit.dtype(shared.tensor), N=len(values))
                merged[variable] = Version(value, frozenset().union(*(each.writes for each in own)), branch, shared)
        self._pasts[node] = frozenset(merged.items())

    def _gated(self, value: Tensor, gate: Tensor, beside: int) -> Tensor:
        edit = self._edit
        gated = edit.add_op("/state_in_branch", "Identity", [value], beside, T=edit.dtype(value))
        edit.add_control(
            gated[0], edit.add_op("/branch", "Identity", [gate], beside, T=self._graph.attrs(beside)["T"])[0]
        )
        return gated

    def _convert_call(self, node: int, taken: dict[int, str]) -> None:
        edit, kind = self._edit, self._graph.kind(node)
        functions = self._library.instances(kind) if self._graph.has(node, USES_FUNCTION) else []
        if not functions or self._nesting == MAX_NESTING:
            self._refuse(node, min(taken.values()))
        offset, is_loop = first_argument(kind), kind.op in WHILES
        arguments = tuple([(slot - offset, name, edit.dtype(edit.input(node, slot))) for slot, name in taken.items()])
        threaded = [self._thread(function, arguments, adds_results=not is_loop) for function in functions]
        returned, written = threaded[-1].returned, {name for each in threaded for name in each.written}
        if is_loop and threaded[0].written:
            self._refuse(node, min(threaded[0].written), "writes it in its condition")
        if any(other != returned for other in ([taken] if is_loop else [each.returned for each in threaded])):
            self._refuse(node, min(taken.values()), "chooses among handles")
        types = (dict(enumerate(types)) for types in threaded[-1].function.types)
        names = [each.function.name for each in threaded]
        edit.rewrite(node, self._library.settle(with_functions(kind, edit.catalog, names, *types)))
        slots, ports = ({name: index for index, name in mapping.items()} for mapping in (taken, returned))
        for variable in sorted(written):
            self._check_loops_carry_it(node, slots[variable])
            self._record(node, variable, (node, ports[variable]))
        for port, variable in returned.items():
            self._carried[node, port] = variable, self._version(self._pasts[node], variable)

    def _thread(self, function: Function, arguments: _Arguments, adds_results: bool) -> _Threaded:
        """With `adds_results`, each variable's last value follows the function's own results."""
        key = function, arguments, adds_results
        if key not in self._threaded:
            body = function.body
            assert body is not None
            edit, nodes, results = Edit(body.graph), body.arguments, body.results
            for index, _, dtype in arguments:
                edit.rewrite(nodes[index], edit.catalog.kind(edit.op(nodes[index]), T=dtype))
            inner = Threader(self._library, edit, {nodes[index]: name for index, name, _ in arguments}, caller=self)
            inner.run()
            variables = [inner.variable_at(body.graph.inputs(node)[0]) for node in results]
            for name in dict.fromkeys(name for _, name, _ in arguments) if adds_results else ():
                results.append(edit.create("state_RetVal", edit.catalog.kind(RESULT_OP), []))
                edit.set_roles(results[-1], NAMED)
                variables.append(name)
            returned = {port: name for port, name in enumerate(variables) if name is not None}
            for port, name in returned.items():
                value = inner.value_after(range(body.graph.n_nodes), name)
                edit.rewrite(results[port], edit.catalog.kind(RESULT_OP, T=edit.dtype(value)), [value])
            types = [{i: edit.attrs(node)["T"] for i, node in enumerate(ends)} for ends in (nodes, results)]
            extended = _with_results(function, list(map(edit.name_id, results)))
            self._threaded[key] = _Threaded(
                clone(self._library, extended, "threaded", edit.commit(), *types), returned, inner.written
            )
        return self._threaded[key]


def _with_results(function: Function, result_ids: list[int]) -> Function:
    """A stand-in for `clone` to copy, whose signature has room for the results that were added."""
    assert function.body is not None
    header = protos.FunctionDef()
    header.CopyFrom(function.header)
    signature = header.signature
    taken = {argument.name for argument in (*signature.input_arg, *signature.output_arg)}
    for port in range(len(signature.output_arg), len(result_ids)):
        name = f"state_{port}"
        while name in taken:
            name += "_"
        signature.output_arg.add(name=name)
    extended = Function(function.name, serialize(header), 0)
    extended.body = replace(function.body, result_ids=result_ids)
    return extended
