"""`stripped_op_list`: the signature of each op that a MetaGraph uses, for readers that lack some."""

from grappler.functions.module import Module
from grappler.schema.messages import Message
from grappler.schema.ops import registered_ops


def update_op_list(meta_graph: Message, module: Module) -> None:
    listed = meta_graph.meta_info_def.stripped_op_list.op
    if not listed:
        return
    known = registered_ops() | {op.name: op for op in listed}
    used = type(meta_graph.meta_info_def.stripped_op_list)(
        op=[known[op] for op in sorted(module.count_ops()) if op in known]
    )
    meta_graph.meta_info_def.stripped_op_list.CopyFrom(used)
