"""The rewrites that gain for some numbers of rows and lose for others, depending on the machine.

By default each is made only where the shapes speak for it. --tune also tries them everywhere, and nowhere.
"""

import math
from collections.abc import Callable

from grappler.ops.groups import BIAS_ADDS
from grappler.rewrite.language import Decline, RuleSet, dtype, op
from grappler.rewrite.rule_set import Answer
from grappler.rewrite.runner import RulePass
from grappler.rewrite.values import PlainShape
from grappler.rewrite.views import Node
from grappler.schema.dtypes import FLOAT, Array
from grappler.targets.lowerings import layer_norm
from grappler.targets.serving.layers import transposes
from grappler.targets.serving.layers.table import x

NAME = "doubtful_layers"
MIN_ROWS_FOR_PRODUCT = 9  # for fewer, oneDNN has a kernel that is fastest with the weights transposed
MAX_ROWS_FOR_NORM = 255  # for more, oneDNN's batch norm is the faster form

_Visitor = Callable[[Node], Answer]


def _has_many_rows(product: Node) -> bool:
    """The steps of a sequence count as many. The examples of a batch do not: a request often has only one."""
    n_rows = (product.outputs[0].shape or (None, None))[-2]
    if n_rows is not None:
        return n_rows >= MIN_ROWS_FOR_PRODUCT
    source = product.inputs[0].node
    if product.op != "MatMul":
        return True
    steps = (source.inputs[0].shape or ())[1:-1] if source.op == "Reshape" else ()
    return math.prod(size or MIN_ROWS_FOR_PRODUCT for size in steps) >= MIN_ROWS_FOR_PRODUCT


def _has_bias(product: Node) -> bool:
    """The fused kernel is slow with transposed weights, however few the rows."""
    return any(reader.op in BIAS_ADDS for reader in product.outputs[0].consumers)


def _only_if(pays: Callable[[Node], bool], rewrite: _Visitor) -> _Visitor:
    def guarded(product: Node) -> Answer:
        if (answer := rewrite(product)) is None or isinstance(answer, Decline) or pays(product):
            return answer
        return Decline("it may have few rows, for which this can be the faster order; --tune times both")

    return guarded


def _write_out_short_norm(sizes: Array, epsilon: float, x_shape: PlainShape) -> Answer:
    if x_shape and math.prod(size or 1 for size in x_shape[:-1]) > MAX_ROWS_FOR_NORM:
        return Decline("with oneDNN, this is the faster form for so many rows; --tune times both")
    return layer_norm.write_out_layer_norm(sizes, epsilon, x_shape)


def _pass_of(store: _Visitor, turn_round: _Visitor, write_out: Callable[..., Answer]) -> RulePass:
    rules = RuleSet(NAME)
    products = op.MatMul, op.BatchMatMul, op.BatchMatMulV2
    rules.visit(*products, reading=[op.Const], name="store_weights_transposed")(store)
    rules.visit(op.MatMul, reading=[op.Const], name="multiply_tied_weights_from_the_left")(turn_round)
    rules.rule(layer_norm.FUSED_LAYER_NORM, where=dtype(x, FLOAT), name="write_out_layer_norm")(write_out)
    return RulePass(rules)


_STORE, _TURN_ROUND = transposes.store_weights_transposed, transposes.multiply_tied_weights_from_the_left
BY_SHAPE = _pass_of(
    _only_if(lambda product: _has_many_rows(product) or _has_bias(product), _STORE),
    _only_if(_has_many_rows, _TURN_ROUND),
    _write_out_short_norm,
)
EVERYWHERE = _pass_of(_STORE, _TURN_ROUND, layer_norm.write_out_layer_norm)
NOWHERE = RulePass(RuleSet(NAME))
