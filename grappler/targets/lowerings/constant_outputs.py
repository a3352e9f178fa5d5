"""Puts a Reshape behind each output that is a constant. OpenVINO leaves such an output out, with no word."""

import numpy as np

from grappler.program.program import Program
from grappler.program.resources import find_nodes
from grappler.rewrite.context import Context
from grappler.schema import dtypes
from grappler.targets.handover import hand_over
from grappler_core import ordering
from grappler_core.flags import FED


def compute_constant_outputs(program: Program, context: Context) -> None:
    scope = program.module.top
    graph, edit = scope.graph, context.edit(scope.graph)
    outputs = hand_over(program, "", is_folder=False).outputs
    for node in sorted(set(find_nodes(graph, (end.tensor for end in outputs)))):
        source = node
        while graph.op(source) == "Identity" and not graph.has(source, FED):
            source, _ = graph.inputs(source)[0]
        if graph.is_constant(source) and not graph.has(source, FED) and graph.dtype((source, 0)) != dtypes.STRING:
            value = edit.add("/value", graph.kind(node), graph.inputs(node), node), 0
            sizes = ordering.add_constant(edit, "/shape", np.array(edit.shape((source, 0)), np.int32), node)
            reshape = edit.catalog.kind("Reshape", T=graph.dtype((source, 0)), Tshape=dtypes.INT32)
            edit.rewrite(node, reshape, [value, sizes])
    scope.graph = edit.commit()
