"""What a weight is used for, and so where its channels lie."""

from collections.abc import Iterator
from typing import NamedTuple

from grappler.functions.calls import USES_FUNCTION, first_argument
from grappler.functions.function import Function
from grappler.functions.library import Library
from grappler.graph.core import Edit
from grappler.ops.groups import ELEMENTWISE
from grappler.ops.traits import ENTERS, op_set

MATMULS = op_set("MatMul BatchMatMul BatchMatMulV2 BatchMatMulV3")

_CARRIERS = ENTERS | op_set("Identity StopGradient Switch")
# For these, a value that is nearly right is wrong.
_EXACT_OPS = op_set("""Equal NotEqual Less LessEqual Greater GreaterEqual LowerBound UpperBound Bitcast
    LookupTableImport LookupTableImportV2 InitializeTable InitializeTableV2""")
_FILTER_AXES = {
    "DepthwiseConv2dNative": (2, 3),
    "Conv2DBackpropInput": (2,),
    "Conv3DBackpropInputV2": (3,),
}


class Use(NamedTuple):
    edit: Edit  # of the graph that the node is in
    node: int
    slot: int

    @property
    def op(self) -> str:
        return self.edit.op(self.node)

    @property
    def needs_exact_values(self) -> bool:
        return self.op in _EXACT_OPS

    @property
    def is_elementwise(self) -> bool:
        """Then no sum evens out the errors: the constant is a mask, say, or a detector's anchors."""
        return self.op in ELEMENTWISE and self.op != "Cast"


class Uses:
    """Follows a weight through forwarding ops and into functions."""

    def __init__(self, library: Library) -> None:
        self._library = library
        self._bodies: dict[Function, Edit] = {}

    def of(self, edit: Edit, weight: int) -> list[Use]:
        uses, sources = [], [(edit, weight)]
        for graph, source in sources:
            for node, slot, _ in graph.consumers(source):
                further = [(graph, node)] if graph.op(node) in _CARRIERS else [*self._arguments(graph, node, slot)]
                sources += [entry for entry in further if entry not in sources]
                if not further:
                    uses.append(Use(graph, node, slot))
        return uses

    def _arguments(self, edit: Edit, node: int, slot: int) -> Iterator[tuple[Edit, int]]:
        if edit.has(node, USES_FUNCTION) and (index := slot - first_argument(edit.kind(node))) >= 0:
            for function in self._library.instances(edit.kind(node)):
                assert function.body is not None
                if function not in self._bodies:
                    self._bodies[function] = Edit(function.body.graph)
                yield self._bodies[function], function.body.arguments[index]


def channel_axes(uses: list[Use], rank: int) -> tuple[int, ...]:
    """Those along which the outputs of the weight's layer lie. The rows of a table that is gathered come first."""
    if rank == 1:
        return ()
    for use in uses:
        if (axis := gathered_axis(use, rank)) is not None:
            return (axis,)
    for use in uses:
        if (axis := output_axis(use, rank)) is not None:
            return (axis,)
        if use.slot == 1 and use.op in _FILTER_AXES:
            return _FILTER_AXES[use.op]
    return (rank - 1,)


def gathered_axis(use: Use, rank: int) -> int | None:
    """If the use is a plain gather from the weight."""
    edit, node, slot = use
    if slot != 0 or use.op not in ("Gather", "GatherV2") or not edit.is_rewritable(node):
        return None
    if use.op == "Gather":
        return 0
    axis = edit.constant(edit.input(node, 2))
    return None if axis is None or axis.size != 1 or edit.attrs(node)["batch_dims"] else int(axis.item()) % rank


def output_axis(use: Use, rank: int) -> int | None:
    """If the use is a matrix product: the axis of the weight that it does not sum over."""
    edit, node, slot = use
    if use.op not in MATMULS or rank < 2 or not edit.is_rewritable(node):
        return None
    is_transposed = edit.attrs(node)[
        (("transpose_a", "transpose_b") if use.op == "MatMul" else ("adj_x", "adj_y"))[slot]
    ]
    return rank - 2 if bool(is_transposed) == (slot == 1) else rank - 1
