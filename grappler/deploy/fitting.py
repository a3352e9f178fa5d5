"""Whether a checkpoint that the caller named has the shapes and types of the model's variables."""

from pathlib import Path

from grappler.deploy.restoring import find_restorations
from grappler.deploy.values import is_compatible
from grappler.errors import InputError
from grappler.formats.checkpoint import Checkpoint
from grappler.ops.traits import VARIABLES
from grappler.program.program import Program
from grappler.program.resources import resource_name
from grappler.program.roles import Roles
from grappler.program.survey import json_shape
from grappler.schema import dtypes
from grappler.wording import format_shape


def check_fit(optimized: Program, prefix: Path) -> None:
    """Only the index is read. Parts of partitioned variables, and values that the saver computes, are passed over."""
    program = Program.load(optimized.file, optimized.source, Roles())  # tracing the saver changes its functions
    checkpoint, graph = Checkpoint(prefix), program.module.top.graph
    restorations = find_restorations(program.meta_graph, program.module)
    for node in graph.with_ops(VARIABLES):
        kind, name = graph.kind(node), resource_name(graph, node)
        saved = restorations[name].tensors[0] if name in restorations and kind.n_inputs == 0 else None
        if saved is None or saved.slice_spec or saved.key not in checkpoint:
            continue
        dtype, shape = checkpoint.declaration(saved.key)
        declared = program.module.shapes.declared_shape(kind)
        if dtype != kind.attrs["dtype"] or not is_compatible(shape, declared):
            raise InputError(
                f"the variable {name!r} is {dtypes.name_of(kind.attrs['dtype'])} {format_shape(json_shape(declared))}"
                f", but the checkpoint {prefix} holds {dtypes.name_of(dtype)} {format_shape(shape)}"
            )
