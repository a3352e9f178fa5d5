"""remove_control_dependencies: all but those on which an answer may depend."""

from collections.abc import Callable
from functools import cache

from grappler.graph.names import node_name
from grappler.graph_transforms.draft import Draft, is_control
from grappler.ops.traits import FUNCTIONAL_OPS, VARIABLES, op_set
from grappler.rewrite.gates import CONTROL_FLOW, Gates
from grappler.schema.messages import Message
from grappler.schema.ops import registered_ops

_READS = VARIABLES | op_set("""ReadVariableOp ResourceGather ResourceGatherNd VariableShape VarIsInitializedOp
    IsVariableInitialized LookupTableFindV2 LookupTableSizeV2 HashTableV2""")
# Their signatures speak of state, yet no other node can tell whether they ran.
_UNOBSERVED = op_set("""Assert CheckNumerics CheckNumericsV2 Print PrintV2 Timestamp Multinomial RandomUniform
    RandomUniformInt RandomStandardNormal TruncatedNormal""")
_HARMLESS = _READS | _UNOBSERVED | CONTROL_FLOW


def remove_control_dependencies(draft: Draft) -> None:
    graph, nodes = draft.view(), draft.nodes()
    gates, writes = Gates(graph), _writing(draft.graph_def.library)
    writers = [name for name, node in nodes.items() if writes(node)]
    after_write, before_write = graph.fanout(writers), graph.fanin(writers)
    after_read = graph.fanout(graph.nodes(op=_READS))
    for node in graph:
        kept = {
            first.name
            for first in node.control_inputs
            if not gates.of_node(first) <= gates.of_inputs(node)
            or after_write[first.index]
            or (after_read[first.index] and before_write[node.index])
        }
        inputs = nodes[node.name].input
        inputs[:] = [name for name in inputs if not is_control(name) or node_name(name) in kept]


def _writing(library: Message) -> Callable[[Message], bool]:
    """A test of whether a node may change state, itself or in a function that it calls."""
    functions, entered = {function.signature.name: function for function in library.function}, set[str]()

    @cache
    def function_writes(name: str) -> bool:
        if name in entered or name not in functions:  # recursive or missing, so assume the worst
            return True
        entered.add(name)
        return any(map(writes, functions[name].node_def))

    def writes(node: Message) -> bool:
        if node.op in functions:
            return function_writes(node.op)
        if node.op in FUNCTIONAL_OPS:
            called = (each.name for value in node.attr.values() for each in (value.func, *value.list.func))
            return any(map(function_writes, filter(None, called)))
        if node.op in _HARMLESS:
            return False
        op_def = registered_ops().get(node.op)
        return op_def is None or op_def.is_stateful or any(argument.is_ref for argument in op_def.input_arg)

    return writes
