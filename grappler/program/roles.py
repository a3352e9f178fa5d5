"""Where a graph meets its users: what they fetch, feed and otherwise name."""

from collections import defaultdict
from dataclasses import dataclass, field

from grappler.functions.module import Module
from grappler.graph.core import Graph
from grappler.graph.names import find_tensor, node_name, split_name
from grappler.program import object_graph, signatures
from grappler.program.contexts import needed_context_nodes
from grappler.program.references import Reference, references_in
from grappler.schema.fields import Use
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
    def of_references(cls, references: list[Reference]) -> "Roles":
        roles = cls()
        lists = {Use.FETCH: roles.fetch, Use.FEED: roles.feed, Use.KEEP: roles.keep}
        lists |= dict.fromkeys((Use.OPAQUE, Use.SAVE), roles.opaque)
        for reference in references:
            is_init_op = reference.path[:3] == ("signature_def", signatures.INIT_KEY, "outputs")  # it is no output
            if reference.use in lists:
                lists[Use.KEEP if is_init_op else reference.use].append(reference.name)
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


def keep_contexts(references: list[Reference], module: Module) -> None:
    """Leave the conds and loops of a marked graph as they are, if gradients may be taken through them."""
    graph = module.top.graph
    if module.differentiable and (names := needed_context_nodes(references, graph)):
        nodes = [node for node in map(graph.find, names) if node is not None]
        module.top.graph = graph.marked(dict.fromkeys(nodes, NAMED | OPAQUE))


def export_functions(meta_graph: Message, references: list[Reference], module: Module) -> None:
    """Keep the functions that are named from outside, with their signatures as they are, and the tensors in them."""
    library = module.library
    if not library.functions:
        return
    if module.differentiable:
        references = [*references, *references_in(library.header)]
    names: dict[Use, list[str]] = defaultdict(list)
    captures: dict[str, list[str]] = defaultdict(list)
    for reference in references:
        names[reference.use].append(reference.name)
        if reference.use is Use.CAPTURE:
            captures[reference.function].append(node_name(reference.name))
    module.aliased = library.find_all(names[Use.ALIAS] if module.differentiable else [])
    module.exported = library.find_all([*sorted(names[Use.FUNCTION]), *names[Use.GRADIENT]])
    module.exported += [function for function in module.aliased if function not in module.exported]
    module.serving = library.find_all(object_graph.signature_function_names(meta_graph))
    for function in library.find_all(captures):
        library.keep_nodes(function, captures[function.name])
