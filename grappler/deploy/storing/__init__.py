"""Puts the large constants of a frozen model into a checkpoint again.

TensorFlow copies a graph's constants many times as it imports and optimizes it, and reads a checkpoint once.
"""

import numpy as np

from grappler.deploy.lifting import lift_constants
from grappler.deploy.saver import add_saver
from grappler.deploy.storing.derived import compute_once
from grappler.deploy.storing.filters import filters_to_keep
from grappler.deploy.storing.variables import add_variable
from grappler.formats.checkpoint import StoredTensor
from grappler.graph.core import Edit
from grappler.graph.kinds import Kind
from grappler.program.program import Program, State
from grappler.rewrite.context import Context
from grappler.schema import dtypes
from grappler_core.flags import CONST, FRAME_EDGE

# A constant costs nothing to read, and oneDNN keeps its own layout of one. So the smallest stay, up to a total.
MAX_BYTES_IN_GRAPH = 4 << 20
MAX_CONSTANT_BYTES = 256 << 10
MIN_STORED_BYTES = 16 << 10  # fusions match on small constants, so these stay whatever their total


def store_weights(program: Program, context: Context) -> None:
    module = program.module
    kept = filters_to_keep(module, max_bytes=program.source.data.nbytes)
    lift_constants(module, lambda kind: module.catalog.encoded_size(kind) >= MAX_CONSTANT_BYTES and kind not in kept)
    edit = context.edit(module.top.graph)
    if not (weights := _choose(edit, kept)):
        return
    compute_once(edit, program, weights)
    variables: dict[Kind, int] = {}
    for node in weights:
        kind = edit.kind(node)
        if kind not in variables:
            variables[kind] = add_variable(edit, program, node, kind.fact.shape)
            program.state.append(State("weight", edit.name(node), "now in a checkpoint"))
        # Never a ResourceGather: after one of those, each plain read copies the whole variable.
        edit.rewrite(node, edit.catalog.kind("ReadVariableOp", dtype=kind.attrs["dtype"]), [(variables[kind], 0)])
        context.trace.hits["store_in_checkpoint"] += 1
        context.trace.changed(edit, node, "is read from the checkpoint, which loads faster than a constant")
    saved = {variable: (None, [_stored(kind)]) for kind, variable in variables.items()}
    tensors = add_saver(edit, program.meta_graph, dict(saved), list(saved))
    program.new_checkpoint = program.new_checkpoint | tensors
    module.top.graph = edit.commit()
    program.mark_roles()


def _choose(edit: Edit, kept: set[Kind]) -> list[int]:
    graph, size_of = edit.graph, edit.catalog.encoded_size
    kinds = [kind for kind in graph.kinds_having(CONST) if size_of(kind) >= MIN_STORED_BYTES and kind.value is not None]
    kinds = sorted((kind for kind in kinds if kind not in kept), key=size_of)
    totals = np.cumsum([size_of(kind) for kind in kinds])
    chosen = {
        kind
        for kind, total in zip(kinds, totals, strict=True)
        if total > MAX_BYTES_IN_GRAPH or size_of(kind) >= MAX_CONSTANT_BYTES
    }
    nodes = (node for node in graph.having(CONST) if graph.kind(node) in chosen) if chosen else ()
    # A variable's handle would be outside the frame of a TF1 loop.
    return [node for node in nodes if edit.is_constant(node) and not edit.follows(node, FRAME_EDGE)]


def _stored(kind: Kind) -> StoredTensor:
    value, dtype = kind.value, kind.attrs["dtype"]
    assert value is not None
    flat = value.ravel()
    return StoredTensor(dtype, value.shape, flat.tolist() if dtype == dtypes.STRING else flat.view(np.uint8).data)
