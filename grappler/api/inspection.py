"""What a model holds, as plain data."""

import math
from typing import Any

from grappler.api.loading import file_of
from grappler.api.options import Options
from grappler.formats.model import MetaGraph, ModelFile
from grappler.formats.reading import blaming, select_meta_graphs
from grappler.functions.module import Module
from grappler.graph.attributes import shape_of_proto
from grappler.ops.traits import INPUTS, VARIABLES
from grappler.program import signatures
from grappler.program.anatomy import Anatomy
from grappler.program.guesses import guess_outputs
from grappler.program.survey import constant_sizes, plain_shape
from grappler.schema import dtypes
from grappler.schema.messages import Message

FORMAT_VERSION = 1


def inspect(model: Any, tags: str | list[str] | None = None) -> dict[str, Any]:
    """What `grappler inspect --json` prints. The figures at the top level are those of the first MetaGraph."""
    file, chosen = file_of(model), Options.of({"tags": tags}).tags
    meta_graphs = [
        _describe(file, source) for source in select_meta_graphs(file, None if chosen is None else [*chosen])
    ]
    return {
        "version": FORMAT_VERSION,
        "path": file.label,
        "format": file.format.value,
        "bytes": file.n_bytes,
        **meta_graphs[0],
        "other_meta_graphs": meta_graphs[1:],
        "notes": file.notes,
    }


def _describe(model: ModelFile, meta_graph: MetaGraph) -> dict[str, Any]:
    header = meta_graph.header
    with blaming(model.label):
        module = Module(meta_graph.data, header.meta_info_def.stripped_op_list.op)
    module.exported = module.functions_read
    graph = module.top.graph
    inputs = [(graph.name(node), graph.kind(node)) for node in graph.with_ops(INPUTS) if graph.kind(node).output_types]
    variables = [graph.kind(node) for node in graph.with_ops(VARIABLES) if graph.kind(node).n_inputs == 0]
    constant_bytes = sum(n_bytes for n_bytes, _, _ in constant_sizes(module))
    variable_bytes = sum(_n_bytes(kind.attrs["dtype"], kind.attrs["shape"]) for kind in variables)
    return {
        "tags": meta_graph.tags,
        "producer": module.graph_header.versions.producer,
        "nodes": module.n_nodes_read,
        "signatures": {
            key: {side: _describe_tensors(getattr(header.signature_def[key], side)) for side in ("inputs", "outputs")}
            for key in signatures.serving_keys(header)
        },
        "inputs": [
            {
                "name": name,
                "dtype": dtypes.name_of(kind.output_types[0]),
                "shape": plain_shape(module.shapes.declared_shape(kind)),
            }
            for name, kind in inputs
        ],
        "likely_outputs": guess_outputs(Anatomy(graph, module.library)).ranked,
        "ops": dict(module.count_ops_read().most_common()),
        "functions": {function.name: function.n_nodes_in_data for function in module.functions_read},
        "weight_bytes": constant_bytes + variable_bytes,
        "constant_bytes": constant_bytes,
        "variable_bytes": variable_bytes,
    }


def _n_bytes(dtype: int, shape: tuple[int | None, ...] | None) -> int:
    numpy_type = dtypes.to_numpy(dtype)
    if numpy_type is None or dtype == dtypes.STRING or shape is None:
        return 0
    return numpy_type.itemsize * math.prod(size or 0 for size in shape)


def _describe_tensors(infos: Message) -> dict[str, dict[str, Any]]:
    return {
        key: {
            "name": ", ".join(signatures.tensors_of({key: infos[key]}).values()),
            "dtype": dtypes.name_of(infos[key].dtype),
            "shape": plain_shape(shape_of_proto(infos[key].tensor_shape)),
        }
        for key in sorted(infos)
    }
