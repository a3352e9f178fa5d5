"""Folds batch norms, and other scales per channel, into the convolution or MatMul before them.

scale * (conv(x, filter) + bias) + shift => BiasAdd(conv(x, scale * filter), scale * bias + shift)
"""

import numpy as np

from grappler.graph.edit import Tensor
from grappler.passes.base.context import Context
from grappler.passes.base.rules import RuleEdit
from grappler.passes.fold_batch_norms.chains import ADDITIONS, STEP_OPS, Chain, follow_chain
from grappler.passes.fold_batch_norms.layers import FILTER_SLOT, LINEAR_OPS, VIEWS, Layer, find_layer
from grappler.schema.dtypes import Array
from grappler_core.graph import Graph

MAX_GROWTH_BYTES = 4096  # per fold

_Patterns = dict[str, frozenset[str] | None]
_WITH_CONSTANT: _Patterns = dict.fromkeys(LINEAR_OPS, frozenset({"Const"}))
_AFTER_LAYER: _Patterns = dict.fromkeys(STEP_OPS, LINEAR_OPS | VIEWS)


def run(graph: Graph, context: Context) -> Graph:
    candidates = graph.matching(_WITH_CONSTANT)
    if not candidates or not graph.matching(_AFTER_LAYER):
        return graph
    edit = RuleEdit(graph, context)
    for node in candidates:
        if (layer := find_layer(edit, node)) is not None:
            _rewrite(edit, layer, follow_chain(edit, layer))
    return edit.commit()


def _rewrite(edit: RuleEdit, layer: Layer, chain: Chain) -> None:
    context, nodes = edit.context, [step.node for step in chain.steps]
    watched = context.watched(edit.graph)
    if chain.obstacle is not None and chain.obstacle.node == watched:
        context.note(f"is not folded into {edit.name(layer.node)}: {chain.obstacle.reason}")
    if not nodes:
        return
    if chain.has_scale:
        objection = _fold(edit, layer, chain)
        if objection is None:
            context.hits["fold_scale_into_filter"] += 1
            if watched == layer.node:
                context.note("has the scale that followed it folded into its filter")
            elif watched in nodes:
                heir = layer.output if edit.is_dropped(nodes[-1]) else nodes[-1]
                context.note(f"is folded into {edit.name(layer.node)} and its bias", edit.name(heir))
            return
        if watched in nodes:
            context.note(f"is not folded into {edit.name(layer.node)}: {objection}")
    first = chain.steps[0]
    if edit.op(first.node) in ADDITIONS and first.shift is not None and first.shift.shape == (layer.n_channels,):
        _add_bias(edit, layer, [first.node], first.shift.astype(layer.filter.dtype))
        edit.sweep()
        context.hits["make_bias_add"] += 1
        if watched == first.node:
            context.note("becomes a BiasAdd")


def _fold(edit: RuleEdit, layer: Layer, chain: Chain) -> str | None:
    """Returns why not."""
    inputs = edit.inputs(layer.node)
    old_filter, _ = inputs[FILTER_SLOT]
    n_freed_bytes = edit.store.encoded_size(edit.kind(old_filter)) if edit.is_private(old_filter) else 0
    if layer.filter.nbytes - n_freed_bytes > MAX_GROWTH_BYTES:
        return f"a filter of its own would grow the file by more than {MAX_GROWTH_BYTES} bytes"

    dtype, scale = layer.filter.dtype, layer.along_filter(chain.scale)
    with np.errstate(all="ignore"):
        # Multiplies in float64 piece by piece, without a second copy of the filter.
        weights = np.multiply(layer.filter, scale, np.empty_like(layer.filter), dtype=np.float64, casting="unsafe")
        bias = chain.shift.astype(dtype)
    # A scale of zero needs no guard: an infinite input gives NaN both before and after.
    if not (np.isfinite(weights).all() and np.isfinite(bias).all()):
        return "a weight or a bias would not be finite"
    if dtype.itemsize == 2 and not edit.context.aggressive:  # the error would show in the third digit
        exact_weights = layer.filter.astype(np.float64) * scale
        if (weights.astype(np.float64) != exact_weights).any() or (bias.astype(np.float64) != chain.shift).any():
            return "rounding to 16 bits again needs --aggressive"

    inputs[FILTER_SLOT] = edit.add_constant("/filter", weights, layer.node)
    edit.replace(layer.node, edit.kind(layer.node), inputs)
    nodes = [step.node for step in chain.steps]
    if any(step.shift is not None for step in chain.steps):
        _add_bias(edit, layer, nodes, bias)
    else:
        edit.forward(nodes[-1], (layer.output, 0), nodes[:-1])
    edit.sweep()
    return None


def _add_bias(edit: RuleEdit, layer: Layer, nodes: list[int], bias: Array) -> None:
    """The last of the nodes becomes a BiasAdd that stands for them all."""
    data_format = {} if layer.channel_axis == layer.rank - 1 else {"data_format": b"NCHW"}
    kind = edit.store.kind("BiasAdd", T=edit.attrs(layer.node)["T"], **data_format)
    inputs: list[Tensor] = [(layer.output, 0), edit.add_constant("/bias", bias, layer.node)]
    edit.replace(nodes[-1], kind, inputs, nodes[:-1])
