"""Where a graph meets its users: what they fetch, feed and otherwise name."""

from dataclasses import dataclass, field

from grappler.functions.module import Module
from grappler.graph.core import Graph
from grappler.graph.names import find_tensor, node_name, split_name
from grappler.program import collections, object_graph, signatures
from grappler.schema.messages import Message
from grappler_core.flags import FED, FETCHABLE, FIRST_OUTPUT_ONLY, NAMED, OPAQUE, ROLES


@dataclass
class Roles:
    fetch: list[str] = field(default_factory=list)  # none: every node stays fetchable
    feed: list[str] = field(default_factory=list)
    keep: list[str] = field(default_factory=list)
    opaque: list[str] = field(default_factory=list)  # kept just as they are

    def __add__(self, other: "Roles") -> "Roles":
        return Roles(
            self.fetch + other.fetch, self.feed + other.feed, self.keep + other.keep, self.opaque + other.opaque
        )

    def check(self, graph: Graph) -> None:
        """InputError if the graph lacks one."""
        for role, names in (("fetch", self.fetch), ("feed", self.feed), ("node to keep", self.keep)):
            for name in names:
                find_tensor(graph, name, role)

    @classmethod
    def of_meta_graph(cls, meta_graph: Message, graph: Graph) -> "Roles":
        roles = cls()
        for key, signature in meta_graph.signature_def.items():
            outputs = signatures.tensors_of(signature.outputs).values()
            (roles.keep if key == signatures.INIT_KEY else roles.fetch).extend(outputs)
            roles.feed += signatures.tensors_of(signature.inputs).values()
        for key in collections.TRAIN_KEYS:
            roles.fetch += collections.node_list(meta_graph, key)
        roles.keep += collections.collected_names(meta_graph, graph) + object_graph.constant_names(meta_graph)
        roles.feed += collections.asset_tensors(meta_graph)
        for saver in collections.savers(meta_graph):
            roles.feed.append(saver.filename_tensor_name)
            roles.opaque += [saver.save_tensor_name, saver.restore_op_name]
        return roles

    def mark(self, module: Module) -> None:
        """Give the top graph's nodes these roles, and no others. A name that it lacks is passed over."""
        graph = module.top.graph
        roles = module.inherent_roles()
        first_outputs = [name for name in self.fetch if split_name(name)[1] == 0]
        others = [name for name in self.fetch if split_name(name)[1]] + self.keep
        for names, role in ((first_outputs, FIRST_OUTPUT_ONLY), (others, 0), (self.feed, FED), (self.opaque, OPAQUE)):
            for name in names:
                if (node := graph.find(node_name(name))) is not None:
                    roles[node] = roles.get(node, 0) & ~FIRST_OUTPUT_ONLY | NAMED | role
        module.top.graph = graph.marked(roles, 0 if self.fetch else FETCHABLE, cleared=ROLES)


def export_functions(meta_graph: Message, module: Module) -> None:
    """Keep the functions that the object graph names, with their signatures as they are."""
    library = module.library
    names = object_graph.function_names(meta_graph)
    if module.differentiable:
        names += [entry.gradient_func for entry in library.header.registered_gradients]
    module.exported = library.find_all(names)
    module.serving = library.find_all(object_graph.signature_function_names(meta_graph))
