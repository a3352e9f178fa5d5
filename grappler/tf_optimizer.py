"""A stand-in for `tensorflow.python.grappler.tf_optimizer`."""

import warnings
from typing import Any

from grappler import protos
from grappler.api.config import NO_PASS
from grappler.api.item_builder import ItemConfig, build_item
from grappler.api.optimization import optimize
from grappler.api.options import Options
from grappler.api.planning import make_plan
from grappler.deploy.defaults import strip_node_defs
from grappler.deploy.importers import asks_for_lowering
from grappler.passes.table import PASSES
from grappler.program.collections import asset_tensors
from grappler.schema.messages import Message, serialize

__all__ = ["OptimizeGraph"]


def OptimizeGraph(
    config_proto: Any,
    metagraph: Any,
    verbose: bool = True,
    graph_id: bytes | str = b"graph_to_optimize",
    cluster: Any = None,
    strip_default_attributes: bool = False,
) -> Any:
    """The optimized GraphDef, in the class of `metagraph.graph_def`.

    The fetches are the collection `train_op` and the signatures' outputs. A MetaGraph that cannot be
    optimized raises ValueError. What the config asks for and is not done is a warning. `verbose` and `cluster`
    are accepted, and change nothing.
    """
    if getattr(getattr(config_proto, "DESCRIPTOR", None), "name", None) != "ConfigProto":
        raise TypeError(f"config_proto must be a ConfigProto, not {type(config_proto).__name__}")
    item_id = graph_id.decode(errors="replace") if isinstance(graph_id, bytes) else graph_id
    item = build_item(item_id, metagraph, ItemConfig(ignore_user_placement=False))
    item.feed += [(name, None) for name in asset_tensors(metagraph)]  # a loader replaces the recorded paths
    config, notes = _tolerating_unknown_passes(config_proto.graph_options.rewrite_options), list[str]()
    plan = make_plan(Options.of({"config": config}), notes)
    graph_def = optimize(item, config=config).to_graph_def(type(item.graph))
    if plan.has("function") and not config_proto.experimental.disable_functional_ops_lowering:
        notes += _notes_on_lowering(graph_def)
    for note in notes:
        warnings.warn(note, stacklevel=2)
    if strip_default_attributes:
        for nodes in (graph_def.node, *(function.node_def for function in graph_def.library.function)):
            strip_node_defs(nodes)
    return graph_def


def _tolerating_unknown_passes(rewrite_options: Message) -> Message:
    """TensorFlow takes a name that it does not know for a plug-in's, and goes on without it."""
    config, built_in = protos.RewriterConfig.FromString(serialize(rewrite_options)), {entry.name for entry in PASSES}
    for index, name in enumerate(config.optimizers):
        if name not in built_in:
            config.optimizers[index] = NO_PASS  # an emptied list would ask for the default passes
            config.custom_optimizers.add(name=name)
    return config


def _notes_on_lowering(graph_def: Message) -> list[str]:
    """TensorFlow's function pass also turns the If, Case and While that are marked for it into Switches."""
    names = [node.name for node in graph_def.node if asks_for_lowering(node)]
    return [f"grappler does not lower control flow to Switch and Merge, so {names[0]!r} stays whole"] if names else []
