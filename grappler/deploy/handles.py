"""Follows variables' handles and references to where they are used, and turns them into values."""

from collections.abc import Hashable
from typing import NamedTuple, TypeAlias

import numpy as np

from grappler.functions.calls import USES_FUNCTION, first_argument, with_functions
from grappler.functions.cloning import clone
from grappler.functions.function import Function
from grappler.functions.library import Library
from grappler.functions.traversal import post_order
from grappler.graph.core import Edit, Tensor
from grappler.ops.groups import VARIABLE_READS
from grappler.ops.traits import WHILES, op_set
from grappler.schema import dtypes
from grappler_core import ordering, queries
from grappler_core.flags import MERGE, REF_OUTPUT, RESULT

MAX_NESTING = 64  # of the functions that a handle is followed into

Labels: TypeAlias = dict[Tensor, Hashable]  # which variable, or which argument, each tensor stands for

_REF_FORMS = op_set("RefIdentity RefSwitch RefMerge RefEnter RefExit RefNextIteration")
_CARRIERS = _REF_FORMS | op_set("Identity IdentityN StopGradient Switch Merge Enter Exit NextIteration")


class Flow(NamedTuple):
    labels: Labels
    users: list[int]  # the nodes that take a handle or a reference as such
    escaped: set[Hashable]  # written, or used in a way that a value cannot stand for


class _Summary(NamedTuple):
    escaped: set[Hashable]  # arguments
    results: dict[int, Hashable]  # the argument that each of these results hands back
    nesting: int


class HandleTracer:
    def __init__(self, library: Library) -> None:
        self._library = library
        self._summaries: dict[Function, _Summary] = {}
        self._clones: dict[tuple[Function, tuple[tuple[int, int], ...]], Function] = {}

    def trace(self, edit: Edit, seeds: Labels) -> Flow:
        """Where the `seeds` go, in an edit that has not changed."""
        flow = Flow(dict(seeds), [], set())
        reached = queries.downstream_of(edit.graph, [node for node, _ in seeds])
        users = {consumer for node, _ in seeds for consumer, _, _ in edit.consumers(node)}
        for node in np.flatnonzero(reached).tolist():
            if node in users and (taken := self._taken(edit, node, flow.labels)):
                flow.users.append(node)
                if outputs := self._hand_on(edit, node, taken, flow.escaped):
                    flow.labels.update({(node, port): label for port, label in outputs.items()})
                    users.update(consumer for consumer, _, _ in edit.consumers(node))
        for node in edit.graph.having(MERGE):  # last, since a loop's second input comes after it
            labels = {flow.labels.get(tensor) for tensor in edit.inputs(node)}
            if len(labels) > 1 and (edit.op(node) == "RefMerge" or edit.attrs(node).get("T") == dtypes.RESOURCE):
                flow.escaped.update(labels - {None})
        flow.escaped.update(label for (node, _), label in flow.labels.items() if edit.is_fed(node))
        return flow

    def _taken(self, edit: Edit, node: int, labels: Labels) -> dict[int, Hashable]:
        """By slot. Where a reference goes to an input that takes a value, it is simply read."""
        signature = edit.kind(node).signature
        takes_references = signature is None or any(argument.is_ref for argument in signature.op_def.input_arg)
        return {
            slot: labels[tensor]
            for slot, tensor in enumerate(edit.inputs(node))
            if tensor in labels
            and (not edit.has(tensor[0], REF_OUTPUT) or (takes_references and _is_ref(edit, node, slot)))
        }

    def _hand_on(
        self, edit: Edit, node: int, taken: dict[int, Hashable], escaped: set[Hashable]
    ) -> dict[int, Hashable]:
        """The labels of the node's outputs, by port."""
        op = edit.op(node)
        if edit.kind(node).n_inputs == edit.n_inputs(node) and not edit.is_opaque(node):
            if edit.has(node, RESULT) or (op in VARIABLE_READS and list(taken) == [0]):
                return {}
            if op == "IdentityN":
                return taken
            if op in _CARRIERS:
                return dict.fromkeys((0, 1) if op.endswith("Switch") else (0,), next(iter(taken.values())))
            if edit.has(node, USES_FUNCTION) and (functions := self._library.instances(edit.kind(node))):
                offset = first_argument(edit.kind(node))
                arguments = {slot - offset: label for slot, label in taken.items()}
                return self._through(op, [self._summary(function) for function in functions], arguments, escaped)
        escaped.update(taken.values())
        return {}

    def _through(
        self, op: str, summaries: list[_Summary], arguments: dict[int, Hashable], escaped: set[Hashable]
    ) -> dict[int, Hashable]:
        for summary in summaries:
            escaped.update(label for index, label in arguments.items() if index in summary.escaped)
        # A While's outputs are its inputs or its body's results; those of an If or Case are any branch's.
        ways = [summary.results for summary in summaries]
        if op in WHILES:
            ways[0] = {index: index for index in arguments}
        by_argument: dict[Hashable, Hashable] = dict(arguments.items())
        outputs = {}
        for port in {port for way in ways for port in way}:
            labels = {by_argument.get(way.get(port)) for way in ways}
            if len(labels) > 1:
                escaped.update(labels - {None})
            elif None not in labels:
                outputs[port] = labels.pop()
        return outputs

    def _summary(self, function: Function) -> _Summary:
        def callees(caller: Function) -> list[Function]:
            kinds = caller.body.graph.kinds_having(USES_FUNCTION) if caller.body else []
            return [callee for kind in kinds for callee in self._library.instances(kind)]

        def pending(caller: Function) -> list[Function]:
            self._summaries[caller] = _Summary(set(range(len(caller.types[0]))), {}, MAX_NESTING)  # if it recurs
            return [callee for callee in callees(caller) if callee not in self._summaries]

        for caller in post_order([function] if function not in self._summaries else [], pending):
            nesting = 1 + max((self._summaries[callee].nesting for callee in callees(caller)), default=0)
            body = caller.body
            assert body is not None
            if nesting < MAX_NESTING:
                edit = Edit(body.graph)
                handles = {
                    (node, 0): i for i, node in enumerate(body.arguments) if edit.dtype((node, 0)) == dtypes.RESOURCE
                }
                flow = self.trace(edit, dict(handles))
                returned = {port: edit.input(node, 0) for port, node in enumerate(body.results)}
                results = {port: flow.labels[tensor] for port, tensor in returned.items() if tensor in flow.labels}
                self._summaries[caller] = _Summary(flow.escaped, results, nesting)
        return self._summaries[function]

    def convert(self, edit: Edit, flow: Flow, types: dict[Hashable, int]) -> None:
        """Rewrite the users of the labels in `types`, which have not escaped, to take values of those types."""
        taken_by_user = {node: self._taken(edit, node, flow.labels) for node in flow.users}
        for node, taken in taken_by_user.items():
            if slots := {slot: types[label] for slot, label in taken.items() if label in types}:
                if edit.has(node, USES_FUNCTION):
                    self._convert_call(edit, node, slots)
                else:
                    _convert_node(edit, node, slots)

    def _convert_call(self, edit: Edit, node: int, slots: dict[int, int]) -> None:
        kind, offset = edit.kind(node), first_argument(edit.kind(node))
        arguments = tuple([(slot - offset, dtype) for slot, dtype in slots.items()])
        clones = [self._clone(function, arguments) for function in self._library.instances(kind)]
        inputs, outputs = (dict(enumerate(types)) for types in clones[-1].types)
        names = [function.name for function in clones]
        edit.rewrite(node, self._library.settle(with_functions(kind, edit.catalog, names, inputs, outputs)))

    def _clone(self, function: Function, arguments: tuple[tuple[int, int], ...]) -> Function:
        if (function, arguments) not in self._clones:
            body = function.body
            assert body is not None
            edit, nodes = Edit(body.graph), body.arguments
            flow = self.trace(edit, {(nodes[index], 0): index for index, _ in arguments})
            self.convert(edit, flow, dict(arguments))
            for index, dtype in arguments:
                edit.rewrite(nodes[index], edit.catalog.kind(edit.op(nodes[index]), T=dtype))
            types = ({i: edit.attrs(node)["T"] for i, node in enumerate(ends)} for ends in (nodes, body.results))
            self._clones[function, arguments] = clone(self._library, function, "frozen", edit.commit(), *types)
        return self._clones[function, arguments]


def _is_ref(edit: Edit, node: int, slot: int) -> bool:
    signature = edit.kind(node).signature
    if signature is None or signature.fixed_n_inputs is None or slot >= signature.fixed_n_inputs:
        return True
    return bool(signature.op_def.input_arg[slot].is_ref)


def _convert_node(edit: Edit, node: int, slots: dict[int, int]) -> None:
    catalog, kind, inputs = edit.catalog, edit.kind(node), edit.inputs(node)
    op, attrs, dtype = kind.op, kind.attrs, next(iter(slots.values()))
    if op == "IdentityN":
        edit.rewrite(node, catalog.kind(op, T=tuple(slots.get(slot, old) for slot, old in enumerate(attrs["T"]))))
    elif op in _CARRIERS or edit.has(node, RESULT):
        edit.rewrite(node, catalog.modified(kind, op.removeprefix("Ref"), T=dtype))
    elif op == "ReadVariableOp":
        edit.rewrite(node, catalog.kind("Identity", T=dtype))
    elif op == "ResourceGather":
        batch_dims = {"batch_dims": attrs["batch_dims"]} if attrs["batch_dims"] else {}
        gather = catalog.kind("GatherV2", Tparams=dtype, Tindices=attrs["Tindices"], Taxis=dtypes.INT32, **batch_dims)
        edit.rewrite(node, catalog.kind("Identity", T=dtype), inputs[:1])  # so that an anchor gets the new type
        axis = ordering.add_constant(edit, "/axis", np.array(attrs["batch_dims"], np.int32), node)
        edit.rewrite(node, gather, [*inputs, axis])
    elif op == "ResourceGatherNd":
        edit.rewrite(node, catalog.kind("GatherNd", Tparams=dtype, Tindices=attrs["Tindices"]))
    elif op == "VariableShape":
        edit.rewrite(node, catalog.kind("Shape", T=dtype, out_type=attrs["out_type"]))
    else:
        edit.add_control(node, edit.add("/value", catalog.kind("Identity", T=dtype), inputs, node))
        edit.rewrite(node, catalog.constant(np.array(True)) if kind.output_types else catalog.kind("NoOp"), [])
