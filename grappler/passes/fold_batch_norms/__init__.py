"""Folds batch norms, and on request other scales per channel, into the convolution or MatMul before them.

scale * (conv(x, filter) + bias) + shift => BiasAdd(conv(x, scale * filter), scale * bias + shift)
"""

from collections.abc import Hashable

import numpy as np

from grappler.graph.core import Edit, Graph
from grappler.ops.groups import ADDS
from grappler.passes.fold_batch_norms.chains import STEP_OPS, Chain, follow_chain, may_have_chain
from grappler.passes.fold_batch_norms.layers import FILTER_SLOT, LINEAR_OPS, VIEWS, Layer, find_layer, fuses_badly
from grappler.rewrite.context import Context
from grappler.rewrite.replacements import MAX_GROWTH_BYTES
from grappler.schema.dtypes import Array
from grappler_core import ordering, queries

_Patterns = dict[str, frozenset[str] | None]
_WITH_CONSTANT: _Patterns = dict.fromkeys(LINEAR_OPS, frozenset({"Const"}))
_AFTER_LAYER: _Patterns = dict.fromkeys(STEP_OPS, LINEAR_OPS | VIEWS)


def run(graph: Graph, context: Context) -> Graph:
    candidates = queries.matching(graph, _WITH_CONSTANT)
    if not candidates or not queries.matching(graph, _AFTER_LAYER):
        return graph
    edit = context.edit(graph)
    with np.errstate(all="ignore"):  # what is not finite is refused
        _fold_layers(edit, context, candidates)
    return edit.commit()


def _fold_layers(edit: Edit, context: Context, candidates: list[int]) -> None:
    # Layers that scale one filter alike go on sharing it, as do the two signatures of a Keras 3 export.
    groups: dict[Hashable, list[Chain]] = {}
    for node in candidates:
        if not may_have_chain(edit, node) or (layer := find_layer(edit, node)) is None:
            continue
        chain = follow_chain(edit, layer, any_scale=context.aggressive)
        for obstacle in chain.obstacles:
            context.trace.stays(edit, obstacle.node, obstacle.reason, despite=f"folding into {edit.name(node)}")
        if chain.has_scale:
            key = edit.input(node, FILTER_SLOT), layer.filter_axes, chain.scale.tobytes()
            groups.setdefault(key, []).append(chain)
        else:
            _make_bias_add(edit, context, chain)
    for chains in groups.values():
        _fold_group(edit, context, chains)


def _fold_group(edit: Edit, context: Context, chains: list[Chain]) -> None:
    weights = _scaled_filter(edit, context, chains)
    if isinstance(weights, str):
        for chain in chains:
            for node in chain.nodes:
                context.trace.stays(edit, node, weights, despite=f"folding into {edit.name(chain.layer.node)}")
            _make_bias_add(edit, context, chain)
        return
    old_filter, _ = edit.input(chains[0].layer.node, FILTER_SLOT)
    new_filter = edit.add("/scaled", edit.catalog.constant(weights), [], old_filter)
    for control in edit.controls(old_filter):
        edit.add_control(new_filter, control)
    for chain in chains:
        _fold(edit, context, chain, new_filter)


def _scaled_filter(edit: Edit, context: Context, chains: list[Chain]) -> Array | str:
    """The filter for all these chains, or why they are not folded."""
    layer = chains[0].layer
    old_filter, _ = edit.input(layer.node, FILTER_SLOT)
    is_freed = edit.n_consumers(old_filter) == len(chains) and not edit.is_needed_as_node(old_filter)
    n_freed_bytes = edit.catalog.encoded_size(edit.kind(old_filter)) if is_freed else 0
    if layer.filter.nbytes - n_freed_bytes > MAX_GROWTH_BYTES:
        return f"a filter of its own would grow the file by more than {MAX_GROWTH_BYTES} bytes"

    scale, shifts = layer.along_filter(chains[0].scale), np.array([chain.shift for chain in chains])
    # Multiplies in float64 piece by piece, without a second copy of the filter.
    weights = np.multiply(layer.filter, scale, np.empty_like(layer.filter), dtype=np.float64, casting="unsafe")
    biases = shifts.astype(weights.dtype)
    # A scale of zero needs no guard: an infinite input gives NaN both before and after.
    if not (np.isfinite(weights).all() and np.isfinite(biases).all()):
        return "a weight or a bias would not be finite"
    if weights.itemsize == 2 and not context.aggressive:  # the error would show in the third digit
        exact_weights = layer.filter.astype(np.float64) * scale
        if (weights.astype(np.float64) != exact_weights).any() or (biases.astype(np.float64) != shifts).any():
            return "rounding to 16 bits again needs --aggressive"
    return weights


def _fold(edit: Edit, context: Context, chain: Chain, new_filter: int) -> None:
    layer, (*bypassed, last) = chain.layer, chain.nodes
    edit.set_input(layer.node, FILTER_SLOT, (new_filter, 0))
    if any(step.shift is not None for step in chain.steps):
        _add_bias(edit, layer, chain.nodes, chain.shift)
    else:
        ordering.forward(edit, last, (layer.output, 0), bypassed)
    edit.sweep()
    context.trace.hits["fold_scale_into_filter"] += 1
    for node in context.trace.subjects(edit):
        if node == layer.node:
            context.trace.changed(edit, node, "has the scale that followed it folded into its filter")
        elif node in chain.nodes:
            heir = layer.output if edit.is_dropped(last) else last
            context.trace.changed(edit, node, f"is folded into {edit.name(layer.node)} and its bias", heir)


def _make_bias_add(edit: Edit, context: Context, chain: Chain) -> None:
    """Add(layer, bias) => BiasAdd(layer, bias), which is exact. Later additions are not regrouped with it."""
    if not chain.steps or edit.op((first := chain.steps[0]).node) not in ADDS or fuses_badly(edit, chain.layer):
        return
    if first.shift is not None and first.shift.shape == (chain.layer.n_channels,):
        _add_bias(edit, chain.layer, [first.node], first.shift)
        context.trace.hits["make_bias_add"] += 1
        context.trace.changed(edit, first.node, "becomes a BiasAdd")


def _add_bias(edit: Edit, layer: Layer, nodes: list[int], bias: Array) -> None:
    """The last of the nodes becomes one addition that stands for them all."""
    dtype, n_later_axes = edit.attrs(layer.node)["T"], layer.rank - 1 - layer.channel_axis
    if fuses_badly(edit, layer):
        kind, bias = edit.catalog.kind("Add", T=dtype), bias.reshape(-1, *[1] * n_later_axes)
    else:
        kind = edit.catalog.kind("BiasAdd", T=dtype, **({"data_format": b"NCHW"} if n_later_axes else {}))
    constant = ordering.add_constant(edit, "/bias", bias.astype(layer.filter.dtype), layer.node)
    ordering.replace(edit, nodes[-1], kind, [(layer.output, 0), constant], nodes[:-1])
