"""Where a value's last bits matter.

Our Log, Pow, Tanh and the like differ from TensorFlow's in the last bit, which Ceil(Log(8) / Log(2)) turns into a whole
unit, and Log(1 - Tanh(9)) into an infinity. So such a node is folded only if its value, however far it flows, meets
nothing but continuous ops. That does not depend on what else is folded, now or in a later run.
"""

from collections import Counter, defaultdict
from collections.abc import Callable, Container
from typing import TypeAlias

import numpy as np

from grappler.graph.core import Edit, Tensor
from grappler.ops.groups import ADDS, BIAS_ADDS, DIVISIONS, FUSED_BATCH_NORMS
from grappler.ops.traits import op_set
from grappler.schema import dtypes
from grappler.schema.dtypes import Array

_Constants: TypeAlias = Callable[[Tensor], Array | None]

# These have neither a jump nor a pole, and are defined for every float. Any other op may decide something: so may a
# call, a function's result and a variable, since we do not look at what reads them.
_CONTINUOUS = (
    ADDS
    | BIAS_ADDS
    | op_set("""
        Identity IdentityN Snapshot StopGradient PreventGradient EnsureShape PlaceholderWithDefault
        Merge Enter Exit NextIteration
        Reshape Squeeze ExpandDims Transpose ReverseV2 BroadcastTo Tile Fill Pad PadV2 MirrorPad Slice StridedSlice
        Split SplitV Unpack Pack Concat ConcatV2 Gather GatherV2 GatherNd Select SelectV2
        SpaceToBatchND BatchToSpaceND SpaceToDepth DepthToSpace ResizeBilinear ResizeNearestNeighbor
        AddN Sub Neg Abs Square SquaredDifference Maximum Minimum ClipByValue Sum Mean Max Min Cumsum L2Loss
        Sin Cos Atan Tanh Erf Erfc Sigmoid Relu Relu6 LeakyRelu Elu Selu Softplus Softsign Softmax LogSoftmax
        MatMul BatchMatMul BatchMatMulV2 BatchMatMulV3 Einsum Conv2D Conv3D DepthwiseConv2dNative
        Conv2DBackpropInput Conv3DBackpropInputV2 MaxPool MaxPool3D AvgPool AvgPool3D
    """)
)
_IGNORE_VALUES = op_set("Shape ShapeN Size Rank ZerosLike OnesLike")
_VARIANCE_SLOT = 4
_MUL = op_set("Mul")
_PREPARATIONS = op_set("Identity Neg Reshape Cast")
_SUMS = ADDS | {"Sub"}


class Deciders:
    """Finds ops that may make an integer, a boolean, a NaN or an infinity of a last bit."""

    def __init__(self, edit: Edit, constant: _Constants) -> None:
        self._edit, self._constant = edit, constant
        self._found: dict[int, int | None] = {}  # for each node explored, so that no edge is followed twice

    def after(self, node: int) -> int | None:
        """One that the node's value reaches, if there is any."""
        if node not in self._found:
            self._explore(node)
        return self._found[node]

    def _explore(self, start: int) -> None:
        edit, found = self._edit, self._found
        sources: dict[int, list[int]] = defaultdict(list)
        found[start] = None
        reached = [start]
        for node in reached:
            for reader, slot, _ in edit.consumers(node):
                if edit.op(reader) in _IGNORE_VALUES:
                    continue
                if not _is_continuous(edit, self._constant, reader, slot):
                    found[node] = reader
                    break
                sources[reader].append(node)
                if reader not in found:
                    found[reader] = None
                    reached.append(reader)
        deciding = [node for node in sources if found[node] is not None]
        for node in deciding:
            for source in sources[node]:
                if found[source] is None:
                    found[source] = found[node]
                    deciding.append(source)


def _is_continuous(edit: Edit, constant: _Constants, node: int, slot: int) -> bool:
    """In the input at this slot."""
    op = edit.op(node)
    if edit.kind(node).n_inputs != edit.n_inputs(node):
        return False
    if op == "Mul":  # 0 * inf is NaN, and 1e-7 * inf is not
        factor = constant(edit.input(node, 1 - slot))
        return factor is None or (factor.dtype != object and bool(np.isfinite(factor).all()))
    if op in DIVISIONS:
        divisor = constant(edit.input(node, 1))
        return slot == 0 and divisor is not None and bool(divisor.all())
    if op == "Cast":  # a narrower float may overflow
        source, target = edit.attrs(node)["SrcT"], edit.attrs(node)["DstT"]
        return target in (source, dtypes.DOUBLE) or (target == dtypes.FLOAT and source != dtypes.DOUBLE)
    if op in FUSED_BATCH_NORMS:
        return slot != _VARIANCE_SLOT
    return slot == 0 if op == "Switch" else op in _CONTINUOUS


def is_batch_norm_rsqrt(edit: Edit, node: int) -> bool:
    """Whether all that reads the node is `x * scale + (beta - mean * scale)`, with `scale = node * gamma`.

    Batch norms are folded whatever follows them. Gamma and beta may be missing, and the sign may be on the mean.
    """
    if edit.op(node) != "Rsqrt":
        return False
    scales = _readers(edit, node, _MUL)
    return _normalizes(edit, node) or (bool(scales) and all(_normalizes(edit, scale) for scale in scales))


def _normalizes(edit: Edit, scale: int) -> bool:
    """Whether each product of the scale meets another in a sum. Layers with equal statistics may share a scale."""
    products = _readers(edit, scale, _MUL)
    sums = [_sums_after(edit, product) for product in products]
    n_terms = Counter(total for totals in sums for total in totals)
    if not all(any(n_terms[total] > 1 for total in totals) for totals in sums):
        return False
    return any(_is_mean(edit, factor) for product in products for factor, _ in edit.inputs(product) if factor != scale)


def _is_mean(edit: Edit, node: int) -> bool:
    """A constant, or one on its way to being folded."""
    while edit.op(node) in _PREPARATIONS and edit.is_rewritable(node):
        node, _ = edit.input(node, 0)
    return edit.is_constant(node)


def _sums_after(edit: Edit, product: int) -> set[int]:
    """Those that take it as a term, directly or with beta."""
    direct = _readers(edit, product, _SUMS)
    return {*direct, *(total for shift in direct for total in _readers(edit, shift, _SUMS))}


def _readers(edit: Edit, node: int, ops: Container[str]) -> list[int]:
    """All of them, or none unless all have one of these ops."""
    readers = [reader for reader, _, _ in edit.consumers(node)]
    return readers if all(edit.op(reader) in ops and edit.is_rewritable(reader) for reader in readers) else []
