"""What a model holds, as plain data."""

import math
import os
from collections.abc import Mapping
from fnmatch import fnmatchcase
from itertools import islice
from typing import Any

from grappler import protos
from grappler.api.advice import advise, can_be_read_again, is_not_for_serving
from grappler.api.loading import file_of
from grappler.api.needs import Needs
from grappler.api.options import Options
from grappler.api.outline import Outline
from grappler.errors import InputError
from grappler.formats.copies import sharing
from grappler.formats.model import MetaGraph, ModelFile
from grappler.formats.reading import blaming, select_meta_graphs
from grappler.functions.module import Module
from grappler.graph.attributes import shape_of_proto
from grappler.graph.core import Tensor
from grappler.graph.names import suggest
from grappler.ops.traits import INPUTS, VARIABLES
from grappler.program import signatures
from grappler.program.costs import list_nodes, summarize_costs
from grappler.program.program import Program
from grappler.program.roles import Roles
from grappler.program.survey import constant_sizes, json_shape
from grappler.rewrite.context import Context, Settings
from grappler.rewrite.trace import Trace
from grappler.schema import dtypes
from grappler.schema.messages import Message

FORMAT_VERSION = 1
MAX_LISTED_NODES = 2_000_000  # nested calls can multiply a small file's nodes without end


@sharing()  # trying the suggested command reads the model again
def inspect(
    model: Any,
    tags: str | list[str] | None = None,
    *,
    nodes: bool = False,
    match: str | None = None,
    shape: Mapping[str, Any] | None = None,
) -> dict[str, Any]:
    """What `grappler inspect --json` prints. The figures at the top level are those of the first MetaGraph.

    `nodes` adds the list `node_list`, and `match` does so for the names that match this glob. `shape` gives inputs
    their shapes first, as it does for `optimize`.
    """
    options = Options.of({"tags": tags, "shape": shape})
    if not isinstance(match, str | None):
        raise InputError(f"the option match takes a glob, not {match!r}")
    file, glob = file_of(model), "*" if nodes and match is None else match
    sources = select_meta_graphs(file, None if options.tags is None else [*options.tags])
    summaries, outlines = zip(*(_describe(_read(file, source), options.shape, glob) for source in sources), strict=True)
    outline = min(outlines, key=lambda outline: is_not_for_serving(outline.program))
    return {
        "version": FORMAT_VERSION,
        "path": file.label,
        "format": file.format.value,
        "bytes": file.n_bytes,
        **summaries[0],
        "other_meta_graphs": list(summaries[1:]),
        "suggestion": _suggest(model, outline) if glob is None else None,
        "notes": file.notes,
    }


def _read(file: ModelFile, source: MetaGraph) -> Program:
    """With all of its functions, needed or not."""
    meta_graph = protos.MetaGraphDef()
    meta_graph.CopyFrom(source.header)
    with blaming(file.label):
        module = Module(source.data, meta_graph.meta_info_def.stripped_op_list.op)
    module.exported = module.functions_read
    return Program(file, source, meta_graph, module, Roles())


def _describe(program: Program, shapes: Mapping[str, Any], glob: str | None) -> tuple[dict[str, Any], Outline]:
    summary = _describe_file(program.source, program.module)
    if shapes:
        from grappler.deploy.inputs import change_inputs

        change_inputs(program, (), {}, shapes, Context(program.module, Settings(), Trace(notes=program.file.notes)))
    if glob is not None:
        summary["node_list"] = _list_nodes(program.module, glob, program.file.notes)
    outline = Outline(program)
    return summary | {
        "likely_inputs": [
            {"name": entry.name, "role": entry.role, **_type_of(outline, entry.tensor)} for entry in outline.inputs
        ],
        "likely_outputs": outline.guess.ranked,
        "costs": summarize_costs(program.module, outline.outputs),
    }, outline


def _list_nodes(module: Module, glob: str, notes: list[str]) -> list[dict[str, Any]]:
    rows = list_nodes(module)
    matching = [row for row in islice(rows, MAX_LISTED_NODES) if fnmatchcase(row["name"], glob)]
    if next(rows, None) is not None:
        raise InputError(f"with its calls written out, the model has more than {MAX_LISTED_NODES:,} nodes to list")
    if not matching:
        notes.append(f"no node's name matches {glob!r}{_hint_at_glob(module, glob)}")
    return matching


def _hint_at_glob(module: Module, glob: str) -> str:
    names, wider = [row["name"] for row in list_nodes(module)], f"*{glob.strip('*')}*"
    if n_matches := sum(fnmatchcase(name, wider) for name in names):
        return f"; a glob must match the whole name, and {wider!r} matches {n_matches:,}"
    return suggest(glob.strip("*"), names)


def _type_of(outline: Outline, tensor: Tensor) -> dict[str, Any]:
    kind, port = outline.graph.kind(tensor[0]), tensor[1]
    analysis = outline.program.module.shapes
    shapes = [analysis.declared_shape(kind)] if kind.op in INPUTS else kind.attrs.get("output_shapes")
    return {
        "dtype": dtypes.name_of(kind.output_type(port)),
        "shape": json_shape(shapes[port]) if kind.n_inputs is not None and shapes and port < len(shapes) else None,
    }


def _suggest(model: Any, outline: Outline) -> dict[str, Any] | None:
    if not isinstance(model, str | os.PathLike) or not can_be_read_again(path := os.fspath(model)):
        return None
    advice = advise(path, Needs(outline))
    return None if advice is None else advice._asdict()


def _describe_file(meta_graph: MetaGraph, module: Module) -> dict[str, Any]:
    header = meta_graph.header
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
                "shape": json_shape(module.shapes.declared_shape(kind)),
            }
            for name, kind in inputs
        ],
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
            "shape": json_shape(shape_of_proto(infos[key].tensor_shape)),
        }
        for key in sorted(infos)
    }
