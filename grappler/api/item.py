"""A graph with all that must survive its optimization, as TensorFlow's Grappler describes one."""

from dataclasses import dataclass, field
from typing import Any

from grappler import protos
from grappler.graph.names import node_name
from grappler.schema.dtypes import Array
from grappler.schema.ops import registered_ops

_DATASET_READERS = ("IteratorGetNext", "IteratorGetNextSync", "DatasetToSingleElement", "ReduceDataset")


@dataclass(kw_only=True)
class GrapplerItem:
    """`graph` is a GraphDef, ours or TensorFlow's. `optimize` reads every field afresh, so edits count."""

    id: str = ""
    graph: Any = field(default_factory=protos.GraphDef)
    feed: list[tuple[str, Array | None]] = field(default_factory=list)  # None: no value is known
    fetch: list[str] = field(default_factory=list)
    init_ops: list[str] = field(default_factory=list)
    expected_init_time: int = 0  # seconds
    save_op: str = ""
    restore_op: str = ""
    save_restore_loc_tensor: str = ""
    queue_runners: list[Any] = field(default_factory=list)  # QueueRunnerDefs
    keep_ops: list[str] = field(default_factory=list)
    devices: set[str] = field(default_factory=set)
    allow_non_differentiable_rewrites: bool = True
    allow_pruning_stateful_and_dataset_ops: bool = True
    optimize_function_library: bool = True
    is_eager_mode: bool = False

    def nodes_to_preserve(self) -> set[str]:
        """The names of the nodes that no optimization removes."""
        marked = (node for node in self.graph.node if "_grappler_do_not_remove" in node.attr)
        names = [*self.fetch, *fed_names(self), *kept_names(self)]
        return {*map(node_name, names), *(node.name for node in marked if node.attr["_grappler_do_not_remove"].b)}


def fed_names(item: GrapplerItem) -> list[str]:
    names = [entry if isinstance(entry, str) else entry[0] for entry in item.feed]
    return [name for name in (*names, item.save_restore_loc_tensor) if name]


def kept_names(item: GrapplerItem) -> list[str]:
    names = [*item.init_ops, *item.keep_ops, item.save_op, item.restore_op]
    for runner in item.queue_runners:
        names += [*runner.enqueue_op_name, runner.close_op_name, runner.cancel_op_name]
    if not item.allow_pruning_stateful_and_dataset_ops:
        signatures = registered_ops() | {
            function.signature.name: function.signature for function in item.graph.library.function
        }
        stateful = {*_DATASET_READERS, *(op for op, signature in signatures.items() if signature.is_stateful)}
        names += [node.name for node in item.graph.node if node.op in stateful]
    return [name for name in names if name]
