"""TensorFlow 1's loops, a frame of Enters, Merges, Switches and Exits, as While nodes."""

from collections.abc import Iterable
from typing import NamedTuple

import numpy as np

from grappler.functions.library import Library
from grappler.graph.core import Edit, Graph, Tensor
from grappler.ops.traits import ENTERS
from grappler.rewrite.context import Context
from grappler.rewrite.values import plain_shape
from grappler.schema import dtypes
from grappler.targets.lowerings.outlining import Outline
from grappler_core import ordering
from grappler_core.flags import FRAME_EDGE

_N_LEADING = 2  # converters expect a counter and its limit before the other variables


def make_whiles(graph: Graph, context: Context, with_conds: bool) -> Graph:
    """Of the innermost loops."""
    if not (tests := graph.with_ops({"LoopCond"})):
        return graph
    edit, entries = context.edit(graph), dict[bytes, list[int]]()
    for node in graph.with_ops(ENTERS):
        entries.setdefault(edit.attrs(node).get("frame_name", b""), []).append(node)
    for test in tests:
        try:
            frame = _Frame(edit, test, entries)
            if frame.has_cond and not with_conds:
                raise _Irregular("it holds a cond, which the converter reads better as it is")
        except _Irregular as reason:
            context.trace.stays(edit, test, str(reason), despite="make_while")
            continue
        context.trace.hits["make_while"] += 1
        for node in frame.nodes:
            context.trace.changed(edit, node, "is rewritten by make_while")
        frame.make_while(context.module.library)
    return edit.commit()


class _Irregular(Exception):
    pass


class _Variable(NamedTuple):
    enter: int
    merge: int
    switch: int | None  # None if only the condition reads it
    next_iteration: int


class _Frame:
    def __init__(self, edit: Edit, test: int, entries: dict[bytes, list[int]]) -> None:
        self._edit, self._test = edit, test
        switches = [node for node, _, _ in edit.consumers(test)]
        if not switches or any(edit.op(node) != "Switch" or not edit.is_rewritable(node) for node in switches):
            raise _Irregular("other nodes than Switches read it")
        merges = {edit.input(switch, 0)[0]: switch for switch in switches}
        first = self._variable(next(iter(merges)), None)
        self._enters = entries[edit.attrs(first.enter)["frame_name"]]
        self.nodes, self._exits = self._members()
        self._constants = [node for node in self._enters if edit.attrs(node)["is_constant"]]
        heads = [node for enter in self._enters if enter not in self._constants for node, _, _ in edit.consumers(enter)]
        self._variables = [self._variable(merge, merges.get(merge)) for merge in heads]
        if len(merges) < len(switches) or not merges.keys() <= set(heads):
            raise _Irregular("a Switch of the loop belongs to no variable")
        self._plumbing = {test, *self._enters, *(node for v in self._variables for node in v if node is not None)}
        self._check_members(switches)
        self.has_cond = any(edit.op(node) == "Switch" for node in self.nodes - self._plumbing)

    def _variable(self, merge: int, switch: int | None) -> _Variable:
        edit = self._edit
        by_op = {edit.op(node): node for node, _ in edit.inputs(merge)}
        if edit.op(merge) != "Merge" or edit.n_inputs(merge) != 2 or by_op.keys() != {"Enter", "NextIteration"}:
            raise _Irregular("a variable of the loop is no Merge of an Enter and a NextIteration")
        if any(port for _, _, port in edit.consumers(merge)) or not all(map(edit.is_rewritable, by_op.values())):
            raise _Irregular("a variable of the loop is fed, or the index of its Merge is read")
        return _Variable(by_op["Enter"], merge, switch, by_op["NextIteration"])

    def _members(self) -> tuple[set[int], list[int]]:
        """The nodes in the frame, and its Exits."""
        edit, pending, exits = self._edit, list(self._enters), list[int]()
        found = set(pending)
        for node in pending:  # which grows
            if not edit.is_rewritable(node) or (edit.op(node) != "Exit" and edit.is_root(node)):
                raise _Irregular(f"its node {edit.name(node)!r} is fed, fetched or malformed")
            for other in {*(reader for reader, _, _ in edit.consumers(node)), *edit.control_consumers(node)} - found:
                if edit.op(other) in ENTERS or other >= edit.graph.n_nodes:
                    raise _Irregular("it holds another TensorFlow 1 loop")
                found.add(other)
                (exits if edit.op(other) == "Exit" else pending).append(other)
        return set(pending), sorted(exits)

    def _check_members(self, switches: list[int]) -> None:
        edit = self._edit
        for node in self.nodes - self._plumbing:
            if not edit.is_pure(node) and edit.op(node) not in ("Switch", "Merge"):
                raise _Irregular(f"its node {edit.name(node)!r} touches state")
        for node in self.nodes.difference(self._enters):
            if not self.nodes.issuperset([*(producer for producer, _ in edit.inputs(node)), *edit.controls(node)]):
                raise _Irregular(f"its node {edit.name(node)!r} reads from outside the loop")
            if edit.has(node, FRAME_EDGE) and node not in self._plumbing:
                raise _Irregular(f"its node {edit.name(node)!r} belongs to no variable")
        leaving = sorted(node for switch in switches for node, _, port in edit.consumers(switch) if port == 0)
        if leaving != self._exits or not all(map(edit.is_rewritable, leaving)):
            raise _Irregular("its variables leave it in other ways than by Exits")
        if not self._behind([edit.input(self._test, 0)[0]]).isdisjoint(switches):
            raise _Irregular("its condition reads its body")

    def _behind(self, nodes: Iterable[int]) -> set[int]:
        """These nodes and all that they need within one step, back to the plumbing."""
        edit, pending = self._edit, list(nodes)
        found = set(pending)
        for node in pending:  # which grows
            if node not in self._plumbing:
                pending += (new := {*(producer for producer, _ in edit.inputs(node)), *edit.controls(node)} - found)
                found |= new
        return found

    def make_while(self, library: Library) -> None:
        edit, variables = self._edit, self._variables
        enters = [*(variable.enter for variable in variables), *self._constants]
        types = (dtypes.INT32, dtypes.INT32, *(edit.dtype((enter, 0)) for enter in enters))
        heads = [*(variable.merge for variable in variables), *self._constants]
        shapes = ((), (), *(plain_shape(edit.shape((node, 0))) for node in heads))
        cond = Outline(library, "v1_while_cond", types, [dtypes.BOOL], shapes)
        test = cond.finish(self._copy(cond, [edit.input(self._test, 0)]))
        body = Outline(library, "v1_while_body", types, types, shapes)
        news = self._copy(body, [edit.input(variable.next_iteration, 0) for variable in variables])
        step = body.finish([_next_count(body), body.arguments[1], *news, *body.arguments[_N_LEADING + len(news) :]])
        kind = edit.catalog.kind("StatelessWhile", T=types, cond=test, body=step, output_shapes=shapes)
        leading = [
            ordering.add_constant(edit, suffix, np.array(value, np.int32), enters[0])
            for suffix, value in (("/counter", 0), ("/maximum_iterations", -1))
        ]
        inputs = [*leading, *(edit.input(enter, 0) for enter in enters)]
        loop = edit.add("/While", library.settle(kind), inputs, self._test)
        for control in sorted({control for enter in enters for control in edit.controls(enter)}):
            edit.add_control(loop, control)
        ports = {variable.switch: port for port, variable in enumerate(variables, _N_LEADING)}
        for node in self._exits:
            port = ports[edit.input(node, 0)[0]]
            edit.remove_controls(node, self.nodes)
            edit.rewrite(node, edit.catalog.kind("Identity", T=types[port]), [(loop, port)])
        for node in self.nodes:
            edit.drop(node)

    def _copy(self, outline: Outline, wanted: list[Tensor]) -> list[Tensor]:
        heads = [*(variable.merge for variable in self._variables), *self._constants]
        given = {(node, 0): argument for node, argument in zip(heads, outline.arguments[_N_LEADING:], strict=True)}
        for node in self._constants:
            given[node, 0] = outline.constant_or(given[node, 0], self._edit, self._edit.input(node, 0))
        given |= {(v.switch, 1): given[v.merge, 0] for v in self._variables if v.switch is not None}
        return outline.copy(self._edit, self._behind(node for node, _ in wanted) - self._plumbing, given, wanted)


def _next_count(body: Outline) -> Tensor:
    edit = body.edit
    one = edit.create("one", edit.catalog.constant(np.array(1, np.int32)), [])
    return edit.create("count", edit.catalog.kind("AddV2", T=dtypes.INT32), [body.arguments[0], (one, 0)]), 0
