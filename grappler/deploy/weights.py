"""Where the variables of a model, as it was read, have their values."""

from grappler.deploy import initializers, objects
from grappler.deploy.restoring import Restoration, find_restorations
from grappler.errors import InputError
from grappler.formats.checkpoint import Checkpoint
from grappler.formats.folders import default_checkpoint
from grappler.program import collections
from grappler.program.program import Program
from grappler.schema.messages import Message


def open_checkpoint(program: Program) -> Checkpoint:
    prefix = program.checkpoint or default_checkpoint(program.file)
    if prefix is None:
        raise InputError("the model has variables, and --checkpoint does not say where their values are")
    return Checkpoint(prefix)


def restorations_of(program: Program, with_saver: Message | None = None) -> dict[str, Restoration]:
    """By resource name. The saver is that of the MetaGraph as it was read, unless another is given."""
    meta_graph, graph = program.source.header, program.module.graph_read
    if not meta_graph.HasField("object_graph_def") or any(s.restore_op_name for s in collections.savers(meta_graph)):
        return find_restorations(meta_graph if with_saver is None else with_saver, program.module)
    if not initializers.resource_nodes(graph):
        return {}
    return objects.restorations_of_objects(meta_graph, graph, open_checkpoint(program))
