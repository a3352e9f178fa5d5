"""--fetch of what is no node of the top graph: a signature's key, or a node inside a call."""

from itertools import chain

from grappler.deploy.inputs import inline_calls
from grappler.deploy.naming import node_name_for
from grappler.errors import InputError
from grappler.graph.core import Edit
from grappler.graph.names import find_tensor, node_name, suggest
from grappler.program import signatures
from grappler.program.program import Program
from grappler.rewrite.context import Context
from grappler_core.flags import FETCHABLE


def reach_fetches(program: Program, context: Context) -> list[str]:
    """Give each fetch a node in the top graph. Returns those for which calls had to be inlined."""
    module, keys = program.module, signatures.tensors_by_key(program.meta_graph, "outputs")

    def lacking() -> list[str]:
        return [name for name in dict.fromkeys(program.roles.fetch) if module.top.graph.find(node_name(name)) is None]

    for key in lacking():
        if key in keys:
            name = _add_output(program, key, keys[key])
            program.roles.fetch = [name if other == key else other for other in program.roles.fetch]
    if inner := lacking():
        module.may_grow, module.trains_top_graph = True, False
        inline_calls(context)
    for name in lacking():
        graph = module.top.graph
        candidates = chain(map(graph.name, range(graph.n_nodes)), keys)
        raise InputError(f"unknown fetch {name!r}{suggest(node_name(name), candidates)}")
    return inner


def _add_output(program: Program, key: str, tensor: str) -> str:
    """A node named after the key, since one file has no signature. Returns its name."""
    edit = Edit(program.module.top.graph.marked(everywhere=FETCHABLE))
    source = find_tensor(edit.graph, tensor, "output")
    if not (dtype := edit.dtype(source)):
        return tensor
    node = edit.create(node_name_for(key), edit.catalog.kind("Identity", T=dtype), [source])
    edit.set_roles(node, FETCHABLE)
    program.module.top.graph, name = edit.commit(), edit.name(node)
    for signature in program.meta_graph.signature_def.values():
        tensors = signatures.tensors_of(signature.outputs)
        new = {label: f"{name}:0" for label, other in tensors.items() if other == tensor}
        signatures.set_tensors(signature.outputs, tensors | new)
    return name
