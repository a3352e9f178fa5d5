"""Why a node is still in the optimized graph, or where it went."""

from collections import deque
from dataclasses import dataclass, field
from typing import Any

from grappler.api.loading import load_programs, resolve
from grappler.api.options import Options
from grappler.api.steps import finish, prepare
from grappler.errors import InputError
from grappler.functions.body import Scope
from grappler.graph.core import Edit, Graph
from grappler.graph.names import node_name, suggest
from grappler.program.packaging import sole_program
from grappler.program.program import Program
from grappler.rewrite.context import Context
from grappler.rewrite.trace import Event, Fate, Subject, Trace
from grappler_core.flags import EFFECT, FETCHABLE, RESULT

MAX_STAND_INS_FOLLOWED = 8  # each takes a run of its own


@dataclass
class Step:
    name: str
    op: str
    by_control: bool  # it waits for the node before it, and does not read it


@dataclass
class Explanation:
    name: str
    function: str  # empty in the top graph
    op_before: str | None  # None if a pass made it
    op_after: str | None  # None if it is gone
    events: list[Event]
    path: list[Step] = field(default_factory=list)  # to the root that needs it
    root_role: str = ""
    stand_in: str | None = None  # in the optimized graph


def follow_node(model: Any, name: str, options: Options) -> Explanation:
    """`name` is that of a node, or `node@function` for one in a function's body."""
    node, _, function = name.partition("@")
    explanation = _follow(model, node_name(node), function, options)
    latest = explanation
    for _ in range(MAX_STAND_INS_FOLLOWED):
        stand_in = next((event.heir for event in reversed(latest.events) if event.heir), None)
        if latest.op_after is not None or stand_in is None:
            break
        latest = _follow(model, stand_in, latest.function, options)
        if latest.op_after is not None:
            explanation.stand_in = stand_in
    return explanation


def _follow(model: Any, name: str, function: str, given: Options) -> Explanation:
    options, plan = resolve(model, given, notes=[])
    program = sole_program(load_programs(model, given, plan))
    module = program.module
    module.library.load(module.functions_read)
    before = {"": module.top.graph} | {f.name: f.body.graph for f in module.functions_read if f.body}
    holders = [scope for scope, graph in before.items() if graph.find(name) is not None]
    if function and function not in module.library.functions:
        raise InputError(f"unknown function {function!r}{suggest(function, module.library.functions)}")
    if not function and len(holders) == 1:
        function = holders[0]
    trace = Trace(Subject(function, name))
    prepare(program, given, plan, context := Context(module, plan.settings, trace))
    finish(program, options, plan, context)

    after = next((scope for scope in module.scopes() if scope.name == function), None)
    ops = [_op_of(graph, name) for graph in (before.get(function), after.graph if after else None)]
    if ops == [None, None] and not trace.events:
        raise InputError(_unknown(name, holders, before))
    explanation = Explanation(name, function, ops[0], ops[1], trace.events)
    if after is None:
        trace.events.append(Event("function", Fate.CHANGED, "goes with its function, which nothing calls any more"))
    elif (node := after.graph.find(name)) is not None:
        explanation.path, root = _path_to_root(after.graph, node)
        explanation.root_role = "" if root is None else _role(program, after, root)
    elif not trace.events:
        trace.events.append(Event("options", Fate.CHANGED, "is replaced or renamed by --freeze, --cut-at or --bind"))
    return explanation


def _op_of(graph: Graph | None, name: str) -> str | None:
    return None if graph is None or (node := graph.find(name)) is None else graph.op(node)


def _unknown(name: str, holders: list[str], graphs: dict[str, Graph]) -> str:
    if holders:
        return f"{len(holders)} functions have a node {name!r}; name one, as in {name}@{holders[-1]}"
    names = (graph.name(node) for graph in graphs.values() for node in range(graph.n_nodes))
    return f"unknown node {name!r}{suggest(name, names)}"


def _path_to_root(graph: Graph, start: int) -> tuple[list[Step], int | None]:
    """The shortest one. Where every node is kept, it leads to one that nothing reads."""
    edit = Edit(graph)
    came_from: dict[int, tuple[int, bool]] = {start: (start, False)}
    queue = deque([start])
    while queue:
        node = queue.popleft()
        consumers = [(consumer, False) for consumer, _, _ in edit.consumers(node)]
        consumers += [(consumer, True) for consumer in edit.control_consumers(node)]
        is_input = graph.is_fed(node) and consumers
        if graph.is_root(node) and not is_input and not (graph.has(node, FETCHABLE) and consumers):
            path = [node]
            while path[-1] != start:
                path.append(came_from[path[-1]][0])
            return [Step(graph.name(step), graph.op(step), came_from[step][1]) for step in reversed(path)], node
        for consumer, by_control in consumers:
            if consumer not in came_from:
                came_from[consumer] = node, by_control
                queue.append(consumer)
    return [], None


def _role(program: Program, scope: Scope, node: int) -> str:
    graph = scope.graph
    name = graph.name(node)
    if graph.has(node, RESULT):
        return "a result of the function"
    if not graph.is_named(node):
        return (
            "a side effect of the function"
            if graph.has(node, EFFECT) and scope.name
            else "kept, since no fetch is known"
        )
    if name in map(node_name, program.outputs.values()):
        return "fetched"
    return "fed" if graph.is_fed(node) else "kept by --keep, a collection, the saver or the object graph"
