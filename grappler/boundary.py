"""Where a graph meets its users: what they fetch, feed and otherwise name."""

from dataclasses import dataclass, field

from grappler.functions.module import Module
from grappler.graph.core import Graph
from grappler.graph.names import find_tensor, node_name, split_name, tensor_name
from grappler.metagraph import collections, object_graph, signatures
from grappler.options import Options
from grappler.schema.messages import Message
from grappler_core.flags import FED, FETCHABLE, FIRST_OUTPUT_ONLY, NAMED, OPAQUE, ROLES


@dataclass
class Boundary:
    fetch: list[str] = field(default_factory=list)  # none: every node stays fetchable
    feed: list[str] = field(default_factory=list)
    keep: list[str] = field(default_factory=list)
    pinned: list[str] = field(default_factory=list)  # kept just as they are

    def add_options(self, options: Options, graph: Graph) -> None:
        for role in ("fetch", "feed", "keep"):
            for name in getattr(options, role):
                find_tensor(graph, name, "node to keep" if role == "keep" else role)
            getattr(self, role).extend(getattr(options, role))

    def add_meta_graph(self, meta_graph: Message, graph: Graph) -> None:
        for key, signature in meta_graph.signature_def.items():
            outputs = signatures.tensors_of(signature.outputs).values()
            (self.keep if key == signatures.INIT_KEY else self.fetch).extend(outputs)
            self.feed += signatures.tensors_of(signature.inputs).values()
        for key in collections.TRAIN_KEYS:
            self.fetch += collections.node_list(meta_graph, key)
        self.keep += collections.collected_names(meta_graph, graph) + object_graph.constant_names(meta_graph)
        self.feed += collections.asset_tensors(meta_graph)
        for saver in collections.savers(meta_graph):
            self.feed.append(saver.filename_tensor_name)
            self.pinned += [saver.save_tensor_name, saver.restore_op_name]

    def mark(self, module: Module) -> None:
        """Give the top graph's nodes these roles, and no others. A name that it lacks is passed over."""
        graph = module.top.graph
        roles = module.inherent_roles()
        first_outputs = [name for name in self.fetch if split_name(name)[1] == 0]
        others = [name for name in self.fetch if split_name(name)[1]] + self.keep
        for names, role in ((first_outputs, FIRST_OUTPUT_ONLY), (others, 0), (self.feed, FED), (self.pinned, OPAQUE)):
            for name in names:
                if (node := graph.find(node_name(name))) is not None:
                    roles[node] = roles.get(node, 0) & ~FIRST_OUTPUT_ONLY | NAMED | role
        module.top.graph = graph.marked(roles, 0 if self.fetch else FETCHABLE, cleared=ROLES)


def export_functions(meta_graph: Message, module: Module) -> None:
    """Keep the functions that the object graph names, with their signatures as they are."""
    library = module.library
    names = object_graph.function_names(meta_graph)
    if module.differentiable:
        names += [entry.gradient_func for entry in library.shell.registered_gradients]
    module.exported = library.find_all(names)
    module.serving = library.find_all(object_graph.signature_function_names(meta_graph))


def name_tensors(meta_graph: Message, side: str, given: tuple[str, ...]) -> dict[str, str]:
    """The report's "inputs" or "outputs"."""
    return signatures.tensors_by_key(meta_graph, side) | {name: tensor_name(name) for name in given}
