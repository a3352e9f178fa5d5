"""Inlines the calls in which Keras has XLA compile a grouped convolution, where TensorFlow's own kernel is faster."""

from grappler.functions.body import Body
from grappler.functions.calls import USES_FUNCTION, is_call
from grappler.graph.core import Edit, Facts, Graph
from grappler.ops.dims import is_known
from grappler.ops.traits import op_set
from grappler.passes.function.templates import make_stamp
from grappler.rewrite.context import Context
from grappler.rewrite.runner import RulePass
from grappler.schema import dtypes
from grappler.targets.lowerings.convolutions import DEPTHWISE, MAX_SPLIT_GROUPS, count_groups, depthwise_stride
from grappler.targets.serving.layers import empty_outputs
from grappler_core.stamp import inline_calls

# What may stand around the convolution. XLA has nothing to fuse in these, and none holds state.
_MOVES = op_set("Const NoOp Identity Reshape Squeeze ExpandDims Transpose Pad SpaceToBatchND BatchToSpaceND")
_DEPTHWISE, _INLINED = RulePass(DEPTHWISE), RulePass(empty_outputs.RULES)


class GroupedConvolutions:
    """One pass, since a convolution that has left its call must not stay as it is."""

    name = "grouped_convolutions"

    def run(self, graph: Graph, context: Context) -> Graph:
        inlined = _inline(graph, context)
        return (_DEPTHWISE if inlined is graph else _INLINED).run(inlined, context)


def _inline(graph: Graph, context: Context) -> Graph:
    if not graph.has_any(USES_FUNCTION) or context.module.differentiable:
        return graph
    bodies = {node: body for node in graph.having(USES_FUNCTION) if (body := _faster_inlined(graph, node, context))}
    if not bodies:
        return graph
    edit, stamps = Edit(graph), {graph.kind(node): make_stamp(bodies[node], graph.kind(node)) for node in bodies}
    context.trace.hits["inline_compiled_convolution"] += inline_calls(edit, list(bodies), stamps.get)
    for node in bodies:
        context.trace.changed(edit, node, "is inlined: its convolution is faster without XLA")
    return edit.commit()


def _faster_inlined(graph: Graph, call: int, context: Context) -> Body | None:
    kind, inputs = graph.kind(call), graph.inputs(call)
    if not is_call(kind) or graph.is_fed(call) or graph.is_opaque(call) or len(inputs) != kind.n_inputs:
        return None
    function = next(iter(context.module.library.instances(kind)), None)
    if function is None or (body := function.body) is None:
        return None
    if not (kind.attrs.get("_XlaMustCompile") or function.has_flag("_XlaMustCompile")):
        return None
    convolutions = body.graph.with_ops({"Conv2D"})
    ends = {*body.arguments, *body.results, body.control_result}
    if not convolutions or {*ends, *convolutions, *body.graph.with_ops(_MOVES)} != set(range(body.graph.n_nodes)):
        return None
    given = {node: [context.facts(graph).of(tensor)] for node, tensor in zip(body.arguments, inputs, strict=True)}
    facts = context.module.shapes.analyze(body.graph, dict(given))
    return body if all(_has_fast_kernel(body.graph, facts, node) for node in convolutions) else None


def _has_fast_kernel(graph: Graph, facts: Facts, node: int) -> bool:
    kind = graph.kind(node)
    if kind.n_inputs != len(inputs := graph.inputs(node)) or kind.attrs["T"] != dtypes.FLOAT:
        return False
    image, weights = (facts.of(tensor).shape for tensor in inputs)
    if (n_groups := count_groups(kind.attrs, image, weights) or 0) < 2 or weights is None or not is_known(weights):
        return False
    if weights[2] == 1:
        return isinstance(depthwise_stride(kind.attrs, image, weights), int)
    return n_groups <= MAX_SPLIT_GROUPS
