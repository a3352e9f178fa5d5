"""`stripped_op_list`: the signature of each op that a MetaGraph uses, for readers that lack some."""

from grappler import protos
from grappler.functions.module import Module
from grappler.schema.messages import Message
from grappler.schema.ops import registered_ops


def update_op_list(meta_graph: Message, module: Module) -> None:
    listed = meta_graph.meta_info_def.stripped_op_list.op
    if not listed:
        return
    known = registered_ops() | module.catalog.model_ops
    wanted = module.count_ops().keys() & known.keys()
    if not module.may_grow:  # TensorFlow lists only what the top graph runs, and the rest would take room
        wanted &= {op.name for op in listed} | _new_ops(module)
    meta_graph.meta_info_def.stripped_op_list.CopyFrom(protos.OpList(op=[known[op] for op in sorted(wanted)]))


def _new_ops(module: Module) -> set[str]:
    """Those that some graph has now, and did not have."""
    new = module.top.graph.count_ops().keys() - module.graph_read.count_ops().keys()
    for function in module.functions():
        if function.is_edited:
            old = function.graph_in_data
            new |= function.count_ops().keys() - (old.count_ops().keys() if old is not None else ())
    return new
