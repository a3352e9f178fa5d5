"""The inputs and outputs that a converter is told of."""

from grappler.graph.names import find_tensor, tensor_name
from grappler.ops.traits import PLACEHOLDERS
from grappler.program import signatures
from grappler.program.program import Program
from grappler.program.resources import find_nodes
from grappler.rewrite.values import plain_shape
from grappler.targets.converter import End, Handover
from grappler_core.prune import close_fanin


def hand_over(program: Program, path: str, is_folder: bool) -> Handover:
    """With the fetches as outputs, or else those of the first signature, and the inputs that they need."""
    graph, meta_graph = program.module.top.graph, program.meta_graph
    key = next(iter(signatures.serving_keys(meta_graph)), None)
    outputs = {name.removesuffix(":0"): tensor_name(name) for name in program.roles.fetch}
    inputs = {name.removesuffix(":0"): tensor_name(name) for name in (*program.roles.feed, *program.cuts.values())}
    if key is not None:
        inputs = signatures.tensors_of(meta_graph.signature_def[key].inputs) | inputs
        if is_folder or not outputs:
            outputs = signatures.tensors_of(meta_graph.signature_def[key].outputs)
    needed = close_fanin(graph, roots=find_nodes(graph, outputs.values()))
    inputs |= {graph.name(node): f"{graph.name(node)}:0" for node in graph.with_ops(PLACEHOLDERS) if needed[node]}
    if not is_folder:  # a signature wants even those that nothing reads
        inputs = {label: name for label, name in inputs.items() if needed[find_nodes(graph, [name])].any()}
    facts = program.module.shapes.analyze(graph)

    def ends(tensors: dict[str, str]) -> list[End]:
        first_keys = {name: label for label, name in reversed(tensors.items())}
        return [
            End(name, plain_shape(facts.of(find_tensor(graph, name, "tensor")).shape), first_keys[name])
            for name in dict.fromkeys(tensors.values())
        ]

    signature = (key or signatures.DEFAULT_KEY) if is_folder else None
    return Handover(path, ends(inputs), ends(outputs), signature, tuple(meta_graph.meta_info_def.tags) or ("serve",))


def note_other_signatures(program: Program, notes: list[str]) -> None:
    """Keras writes its one endpoint under two keys, which is no choice to make."""
    definitions = program.meta_graph.signature_def
    keys = signatures.serving_keys(program.meta_graph)
    ends = [(definitions[key].inputs.keys(), definitions[key].outputs.keys()) for key in keys]
    if len(keys) > 1 and not program.roles.fetch and (keys[1:] != ["serve"] or ends[0] != ends[1]):
        notes.append(f"of {len(keys):,} signatures, {keys[0]!r} is the one to be converted; --signature picks another")
