"""Where the variables of a model, as it was read, have their values."""

from grappler.deploy import initializers, objects
from grappler.deploy.restoring import Restoration, find_restorations
from grappler.errors import InputError
from grappler.formats.checkpoint import Checkpoint
from grappler.formats.folders import default_checkpoint
from grappler.ops.traits import VARIABLES
from grappler.program import collections
from grappler.program.program import Program
from grappler.program.resources import resource_name
from grappler.schema.messages import Message


def open_checkpoint(program: Program) -> Checkpoint:
    prefix = program.checkpoint or default_checkpoint(program.file)
    if prefix is None:
        raise InputError("the model has variables, and --checkpoint does not say where their values are")
    return Checkpoint(prefix, program.file.spares_memory)


def restorations_of(program: Program, with_saver: Message | None = None) -> dict[str, Restoration]:
    """By resource name. The saver is that of the MetaGraph as it was read, unless another is given."""
    meta_graph, graph = program.source.header, program.module.graph_read
    has_objects = meta_graph.HasField("object_graph_def")
    by_saver, nodes = {}, initializers.resource_nodes(graph)
    if not has_objects or any(saver.restore_op_name for saver in collections.savers(meta_graph)):
        by_saver = find_restorations(meta_graph if with_saver is None else with_saver, program.module)
        nodes = graph.with_ops(VARIABLES)
    # The saver of a Keras 3 model restores copies of its variables. The objects tell whose each value is.
    if not has_objects or not (missing := {resource_name(graph, node) for node in nodes} - by_saver.keys()):
        return by_saver
    by_objects = objects.restorations_of_objects(meta_graph, graph, open_checkpoint(program))
    return by_saver | {name: found for name, found in by_objects.items() if name in missing}
