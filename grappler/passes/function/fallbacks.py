"""A layer's GPU version repeats the plain one's loop, for inputs that cuDNN refuses. The two can share its functions.

Other equal functions stay apart, since converters expect each loop to have its own. They see only one of these two.
"""

from collections import defaultdict

from grappler.functions.calls import with_functions
from grappler.functions.function import Function
from grappler.functions.traversal import post_order
from grappler.graph.core import Edit, Graph
from grappler.ops.traits import WHILES
from grappler.rewrite.context import Context


class _PlainLoops(dict[str, list[list[Function]]]):
    """For each function that a GPU version runs: the cond and body of each loop of its plain versions."""

    def __init__(self, context: Context) -> None:
        library, versions = context.module.library, defaultdict(list)
        for function in context.module.functions():
            if function.interface:
                versions[function.interface].append(function)
        for functions in versions.values():
            plain = [f.body.graph for f in functions if f.body and not _is_for_gpu(f)]
            loops = [library.instances(kind) for graph in plain for kind in graph.kinds_with_ops(WHILES)]
            for function in post_order(list(filter(_is_for_gpu, functions)), library.named_by_function):
                self[function.name] = loops


def _is_for_gpu(function: Function) -> bool:
    return "api_preferred_device" in function.attr_names and function.header.attr["api_preferred_device"].s == b"GPU"


def share_fallback_loops(graph: Graph, context: Context) -> Graph:
    # A gradient finds a loop's nodes by name.
    if context.module.differentiable or not context.scope.name or not (nodes := graph.with_ops(WHILES)):
        return graph
    if not (plain_loops := context.round_cache(_PlainLoops).get(context.scope.name)):
        return graph
    library, edit = context.module.library, Edit(graph)
    for node in filter(edit.is_rewritable, nodes):
        own = library.instances(kind := edit.kind(node))
        if not own or own in plain_loops or any(function.state for function in own):  # state would be shared too
            continue
        if equal := next((loop for loop in plain_loops if list(map(_essence, loop)) == list(map(_essence, own))), None):
            types, names = dict(enumerate(kind.input_types)), [function.name for function in equal]
            edit.rewrite(node, library.settle(with_functions(kind, edit.catalog, names, types, types)))
            context.trace.hits["share_fallback_loop"] += 1
            context.trace.changed(edit, node, "shares the functions of the layer's plain version")
    return edit.commit()


def _essence(function: Function) -> tuple[object, ...]:
    """All but the names."""
    assert function.body is not None
    graph, header = function.body.graph, function.header
    nodes = [(graph.kind(node), graph.device(node), graph.colocation(node)) for node in range(graph.n_nodes)]
    wiring = [bytes(column) for column in (graph.node_flags, graph.indptr, graph.producers, graph.ports)]
    declared = {
        (index, name): value
        for index, argument in header.arg_attr.items()
        for name, value in argument.attr.items()
        if name != "_user_specified_name"
    }
    return nodes, wiring, function.body.arguments, function.body.results, dict(header.attr), declared
