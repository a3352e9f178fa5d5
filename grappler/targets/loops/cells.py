"""Recognizes the body of a loop as one step of an LSTM."""

from dataclasses import dataclass

from grappler.ops.groups import ADDS
from grappler.rewrite.finding import find
from grappler.rewrite.language import any_of, op, tensors
from grappler.rewrite.views import Tensor
from grappler.schema import dtypes
from grappler.targets.loops.anatomy import Loop

_SUM, _OLD_C = tensors("sum old_c")
_GATES = op.Split(any_of(1, -1), _SUM, num_split=4)
_NEW_C = op.Sigmoid(_GATES[1]) * _OLD_C + op.Sigmoid(_GATES[0]) * op.Tanh(_GATES[2])
_NEW_H = op.Sigmoid(_GATES[3]) * op.Tanh(_NEW_C)


@dataclass
class Cell:
    """`h` and `c` are variables, and `new_h` and `new_c` tensors in the body. The others lie before the loop."""

    h: int
    c: int
    new_h: Tensor
    new_c: Tensor
    sequence: Tensor  # [steps, batch, features]
    kernel: Tensor
    recurrent_kernel: Tensor
    bias: Tensor | None
    mask: Tensor | None  # [steps, batch, 1]; where it is false, the state stays as it is


def find_cell(loop: Loop) -> Cell | None:
    for node in loop.graph.nodes("Mul"):
        if (found := find(_NEW_H, node.outputs[0])) and node.outputs[0].dtype == dtypes.FLOAT:
            return _cell(loop, node.outputs[0], found[_NEW_C], found[_OLD_C], _terms(found[_SUM]))
    return None


def _terms(tensor: Tensor) -> list[Tensor]:
    is_sum = tensor.node.op in (*ADDS, "BiasAdd")
    return [term for part in tensor.node.inputs for term in _terms(part)] if is_sum else [tensor]


def _cell(loop: Loop, new_h: Tensor, new_c: Tensor, old_c: Tensor, terms: list[Tensor]) -> Cell | None:
    products = [term.node for term in terms if term.node.op == "MatMul"]
    biases = [loop.invariant_behind(term) for term in terms if term.node.op != "MatMul"]
    if len(products) != 2 or len(biases) > 1 or None in biases:
        return None
    if any(product.attrs["transpose_a"] or product.attrs["transpose_b"] for product in products):
        return None
    (step, kernel), (old_h, recurrent) = sorted(
        (p.inputs for p in products), key=lambda pair: pair[0] in loop.arguments
    )
    h, c, sequence = loop.variable_of.get(old_h), loop.variable_of.get(old_c), loop.sequence_behind(step)
    weights, recurrent_weights = loop.invariant_behind(kernel), loop.invariant_behind(recurrent)
    if h is None or c is None or sequence is None or weights is None or recurrent_weights is None:
        return None
    mask = None
    if (loop.results[h], loop.results[c]) != (new_h, new_c):
        choices = choice_in(loop, loop.results[h]), choice_in(loop, loop.results[c])
        if choices[0] is None or choices != ((mask := choices[0][0], new_h, old_h), (mask, new_c, old_c)):
            return None
    return Cell(h, c, new_h, new_c, sequence, weights, recurrent_weights, biases[0] if biases else None, mask)


def choice_in(loop: Loop, tensor: Tensor) -> tuple[Tensor, Tensor, Tensor] | None:
    """If the tensor is one of two, row by row: the mask before the loop, and the two in the body."""
    if tensor.node.op not in ("Select", "SelectV2"):
        return None
    condition, if_true, if_false = tensor.node.inputs
    if condition.node.op == "Tile":  # along the features, or not at all
        condition, multiples = condition.node.inputs
        if multiples.value is None or multiples.value.tolist()[:1] != [1]:
            return None
    mask = loop.sequence_behind(condition)
    return (mask, if_true, if_false) if mask is not None and (mask.shape or ())[2:] == (1,) else None
