"""Fuses a Conv2D or a MatMul with its bias and activation, into the private ops that TensorFlow's remapper writes.

The pass runs only when asked for, so a rule here counts as exact if no more than its rounding may change.
"""

from grappler.graph.core import Edit, Graph
from grappler.ops.traits import op_set
from grappler.rewrite.context import Context
from grappler.rewrite.language import Decline, RuleSet, dtype, op, tensors
from grappler.rewrite.rule_set import Answer
from grappler.rewrite.runner import RulePass
from grappler.rewrite.values import PlainShape
from grappler.schema.dtypes import DOUBLE, FLOAT

RULES = RuleSet("remap")
_RULES = RulePass(RULES)

_PRODUCTS = op_set("Conv2D MatMul")
_ACTIVATIONS = ("Relu", "Relu6", "Elu", "LeakyRelu")  # both TensorFlow and TensorFlow.js fuse these

x, w, bias, alpha = tensors("x w bias alpha")
_GEOMETRY = {name: tensors(name)[0] for name in ("strides", "padding", "explicit_paddings", "dilations")}
_TRANSPOSES = {name: tensors(name)[0] for name in ("transpose_a", "transpose_b")}
_CONVOLUTION = {"num_args": 1, "num_host_args": 0, "data_format": "NHWC", **_GEOMETRY}


@RULES.rule(
    op.BiasAdd(op.Conv2D(x, w, data_format="NHWC", **_GEOMETRY), bias, data_format="NHWC"),
    where=dtype(x, FLOAT, DOUBLE),
)
def fuse_convolution(x_shape: PlainShape, w_shape: PlainShape, bias_shape: PlainShape) -> Answer:
    if not (x_shape and w_shape and len(x_shape) == len(w_shape) == 4 and x_shape[3] and x_shape[3] == w_shape[2]):
        return Decline("it may have groups, which the fused kernel lacks")
    return _objection(w_shape, bias_shape) or op._FusedConv2D(x, w, bias, fused_ops=["BiasAdd"], **_CONVOLUTION)


@RULES.rule(op.BiasAdd(op.MatMul(x, w, **_TRANSPOSES), bias), where=dtype(x, FLOAT))
def fuse_product(w_shape: PlainShape, bias_shape: PlainShape) -> Answer:
    return _objection(w_shape, bias_shape) or op._FusedMatMul(x, w, bias, fused_ops=["BiasAdd"], **_TRANSPOSES)


def _objection(weights: PlainShape, bias: PlainShape) -> Decline | None:
    if not (weights and all(weights)):
        return Decline("its weights may be empty, and then the fused kernel leaves out the bias")
    return None if bias and len(bias) == 1 else Decline("its bias may be no vector")


for _fused, _attrs in ((op._FusedConv2D, _CONVOLUTION), (op._FusedMatMul, _TRANSPOSES)):
    for _name in _ACTIVATIONS:
        _is_leaky = _name == "LeakyRelu"
        RULES.add(
            "fuse_activation",
            getattr(op, _name)(
                _fused(x, w, bias, fused_ops=["BiasAdd"], **_attrs), **({"alpha": alpha} if _is_leaky else {})
            ),
            _fused(
                x, w, bias, fused_ops=["BiasAdd", _name], **_attrs, **({"leakyrelu_alpha": alpha} if _is_leaky else {})
            ),
        )


def run(graph: Graph, context: Context) -> Graph:
    if not _RULES.may_apply(graph, context):
        return graph
    placed = [node for node in graph.with_ops(_PRODUCTS) if graph.device(node)]
    if not all("CPU" in graph.device(node).upper() for node in placed):
        for node in context.trace.subjects(graph):
            context.trace.stays(graph, node, "a convolution or MatMul is placed off the CPU, whose kernels fuse more")
        return graph
    edit = context.edit(graph)
    followers = [follower for node in placed for follower in _place_followers(edit, node)]
    fused = {site.root for site in _RULES.apply(edit, context)}
    if not fused:
        return graph
    for node in followers:
        if node not in fused:
            edit.place(node, "")
    return edit.commit()


def _place_followers(edit: Edit, product: int) -> list[int]:
    """TensorFlow.js's converter asks for a fusion by placing only the product, and a match lies on one device."""
    chain = [product]
    for ops in (("BiasAdd",), _ACTIVATIONS):
        readers = [reader for reader, _, _ in edit.consumers(chain[-1])]
        if len(readers) != 1 or edit.op(readers[0]) not in ops or edit.graph.device(readers[0]):
            break
        edit.place(readers[0], edit.graph.device(product))
        chain += readers
    return chain[1:]
