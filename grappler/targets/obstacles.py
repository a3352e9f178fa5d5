"""The nodes of a finished model that its converter will not take, and the option that may remove each."""

import re
from collections.abc import Iterator
from functools import cache

from grappler.functions.calls import USES_FUNCTION, is_call
from grappler.functions.function import Function
from grappler.functions.module import Module
from grappler.functions.traversal import post_order
from grappler.graph import core
from grappler.graph.catalog import SIGNATURE_OPS
from grappler.ops.traits import WHILES
from grappler.program.resources import find_nodes
from grappler.rewrite.views import Graph, Node
from grappler.targets.converter import Converter, Handover, Obstacle
from grappler.targets.loops.anatomy import Loop
from grappler.targets.lowerings.list_uses import lists_of
from grappler_core.prune import close_fanin

# By op. The first row that matches counts.
_OPTIONS = (
    (r"Var.*|.*Variable.*|Assign.*|Resource(Gather|Scatter).*", "--state-as-io"),
    (r"(Stateful)?PartitionedCall", "--erase-noinline"),
    (r"Switch|Merge|(Stateless)?(If|Case)", "--bind"),
    (r".*(Iterator|Queue|Parse|Decode|Read|String|Regex|Unicode|Table).*", "--cut-at"),
)
_SHAPE_QUERIES = ("Shape", "ShapeN", "Size", "Rank")
_WANT_SHAPES = re.compile(
    r"(Max|Avg)Pool3D|ExtractImagePatches|Roll|Resize(Area|Bicubic)|Tensor(List|Array).*|(Stateless)?While|Enter|Exit|LoopCond|NextIteration"
)


def find_obstacles(module: Module, converter: Converter, model: Handover) -> Iterator[tuple[str, Obstacle]]:
    """Among what the outputs need. Each comes with the name of its function, which is empty for the top graph."""
    top, library = module.top.graph, module.library
    needed = close_fanin(top, roots=find_nodes(top, (end.tensor for end in model.outputs)))
    has_open_shapes = any(end.shape is None or None in end.shape for end in model.inputs)

    from_values = cache(_computed_from_values)

    def unfused(functions: list[Function]) -> list[Function]:
        return [function for function in functions if not converter.fuses(function)]

    called = [f for node in top.having(USES_FUNCTION) if needed[node] for f in library.named_by_kind(top.kind(node))]
    functions = post_order(unfused(called), lambda function: unfused(library.named_by_function(function)))
    for scope in (module.top, *(function.body for function in functions if function.body is not None)):
        lacking = scope.graph.count_ops().keys() - converter.ops - set(SIGNATURE_OPS)
        for node in Graph(scope.graph, module.shapes.analyze).nodes(lacking | converter.picky_ops | WHILES):
            kind = scope.graph.kind(node.index)
            if scope is module.top and not needed[node.index]:
                continue
            if is_call(kind) and (named := library.named_by_kind(kind)) and not unfused(named):
                continue
            if node.op in lacking:
                option = _option_for(node, has_open_shapes, from_values(scope.graph))
                yield scope.name, Obstacle(node, f"it lacks the op{_places_to_cut(node, option)}", option)
                continue
            loop = Loop.with_any_state(node, module) if node.op in WHILES else None
            if loop and not all(converter.takes_list(loop, variable) for variable in lists_of(loop)):
                reason = "it refuses, or gets wrong, the way in which the loop uses a list"
                yield scope.name, Obstacle(node, reason, _option_for(node, has_open_shapes, from_values(scope.graph)))
            if node.op in converter.picky_ops:
                yield from ((scope.name, obstacle) for obstacle in converter.objections(node))


def _option_for(node: Node, has_open_shapes: bool, from_values: bytearray) -> str:
    if has_open_shapes and (_WANT_SHAPES.fullmatch(node.op) or not from_values[node.index]):
        return "--shape"
    return next((option for ops, option in _OPTIONS if re.fullmatch(ops, node.op)), "--fetch or --cut-at")


def _places_to_cut(node: Node, option: str) -> str:
    """A cut at the node's bare name takes only its first output."""
    ports = [port for port, output in enumerate(node.outputs) if output.consumers]
    if "--cut-at" not in option or ports in ([], [0]):
        return ""
    return f", which is read at {', '.join(f':{port}' for port in ports)}"


def _computed_from_values(graph: core.Graph) -> bytearray:
    """For each node, whether it needs more than shapes and constants. Else it is folded once the shapes are known."""
    found = bytearray(graph.n_nodes)
    for node in range(graph.n_nodes):
        if graph.op(node) not in _SHAPE_QUERIES:
            found[node] = not graph.is_pure(node) or any([found[producer] for producer, _ in graph.inputs(node)])
    return found
