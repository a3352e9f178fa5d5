"""Names that differ only in case. tf.saved_model.load tells them apart by a number, and then misses a signature's."""

from grappler.graph.core import Edit
from grappler.graph.names import node_name
from grappler.program import signatures
from grappler.program.program import Program
from grappler.program.renaming import rename_nodes


def separate_case_twins(program: Program) -> None:
    """The twin makes way, unless it holds state under its name. The signatures' keys stay either way."""
    graph = program.module.top.graph
    tensors = [*signatures.tensors_by_key(program.meta_graph, "inputs").values(), *program.outputs.values()]
    ends = {name.lower(): name for name in map(node_name, reversed(tensors))}
    own = list(map(graph.name, range(graph.n_nodes)))
    folded = list(map(str.lower, own))
    twins = [node for node, name in enumerate(folded) if name in ends and ends[name] != own[node]]
    if not twins:
        return
    edit, names, taken = Edit(graph), {}, set(folded)
    for twin in twins:
        holds_state = graph.attrs(twin).get("shared_name") == b""
        node = graph.find(ends[folded[twin]]) if holds_state else twin
        assert node is not None
        name = graph.name(node)
        while name.lower() in taken:
            name += "_1"
        taken.add(name.lower())
        names[graph.name(node)] = name
        edit.rename(node, name)
    rename_nodes(program, program.module.top, names)
    program.module.top.graph = edit.commit()
    program.module.repair_colocation()
