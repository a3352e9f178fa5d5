"""The filters that stay constants. oneDNN puts a constant one into its own layout once, and any other in each call."""

from collections.abc import Iterator
from itertools import accumulate

from grappler.deploy.shrinking.expansion import MAX_FOLDED_BYTES
from grappler.functions.module import Module
from grappler.graph.core import Graph
from grappler.graph.kinds import Kind
from grappler.ops.traits import op_set

_CONVOLUTIONS = op_set("Conv2D Conv3D DepthwiseConv2dNative")
_FLOAT_BYTES = 4


def filters_to_keep(module: Module, max_bytes: int) -> set[Kind]:
    """The smallest, up to the size of the original's graph: all those of a model that came frozen."""
    size_of = module.catalog.encoded_size
    kinds = sorted(dict.fromkeys(kind for scope in module.scopes() for kind in _filters(scope.graph)), key=size_of)
    return {kind for kind, total in zip(kinds, accumulate(map(size_of, kinds)), strict=True) if total <= max_bytes}


def _filters(graph: Graph) -> Iterator[Kind]:
    for convolution in graph.with_ops(_CONVOLUTIONS):
        for weights, _ in graph.inputs(convolution)[1:2]:
            stored = weights
            while graph.op(stored) in ("Cast", "Mul") and graph.inputs(stored):  # as --weights expands one
                stored, _ = graph.inputs(stored)[0]
            if not graph.is_constant(stored) or (value := graph.kind(stored).value) is None:
                continue
            if stored == weights or value.size * _FLOAT_BYTES < MAX_FOLDED_BYTES:
                yield graph.kind(stored)
