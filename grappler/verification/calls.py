"""What to run: which outputs to compare, and which tensor of the optimized model stands for each of the original's."""

from collections.abc import Mapping
from dataclasses import dataclass, field

from grappler import protos
from grappler.deploy.naming import name_after_keys
from grappler.errors import InputError
from grappler.graph.names import find_tensor, node_name, split_name, tensor_name
from grappler.ops.traits import PLACEHOLDERS, VARIABLES
from grappler.program import collections, signatures
from grappler.program.survey import likely_outputs
from grappler.schema.messages import Message
from grappler.verification.request import Request
from grappler.verification.subject import Subject
from grappler_core.flags import FETCHABLE


@dataclass
class Call:
    """One run of a session. Tensors are named with their ports, and as the original names them."""

    outputs: dict[str, str]  # by label
    inputs: dict[str, str]  # by signature key, or by name
    optimized_outputs: dict[str, str]  # by label; those that the optimized model lacks are left out
    optimized_inputs: list[tuple[str, str]]  # (a tensor of the optimized model, the one whose value it gets)
    signature: str = ""
    is_guessed: bool = False
    variables: list[str] = field(default_factory=list)  # compared afterwards, when the call is made for its effects


def plan_calls(original: Subject, optimized: Subject, request: Request, cuts: Mapping[str, str]) -> list[Call]:
    """`cuts` has the new placeholder for each tensor of --cut-at."""
    for name in (*request.fetch, *request.feed, *cuts):
        find_tensor(original.graph, name, "tensor of the original")
    chosen = _copy(original.meta_graph)
    if request.signature:
        signatures.keep_signatures(chosen, request.signature)
    counterpart = (
        optimized.meta_graph
        if signatures.serving_keys(optimized.meta_graph)
        else _signatures_of_file(chosen, original, optimized)
    )

    if request.fetch:
        calls = [_call_by_names(request.fetch, optimized)]
    elif keys := signatures.serving_keys(chosen):
        calls = [_call_of_signature(key, chosen, counterpart, original, optimized, len(keys) > 1) for key in keys]
    elif names := _declared_outputs(original, optimized):
        calls = [_call_by_names(names, optimized)]
    else:
        calls = [_call_by_names((name,), optimized, is_guessed=True) for name in likely_outputs(original.graph)]
    if not calls:
        raise InputError(f"no output of {original.label} is known; name some with --fetch")
    renamed = dict(pair[::-1] for call in calls for pair in call.optimized_inputs)
    renamed |= {tensor_name(name): placeholder for name, placeholder in cuts.items()}
    for call in calls:
        _add_inputs(call, original, optimized, [*request.feed, *cuts], renamed)
    return calls


def find_cuts(optimized: Subject, names: tuple[str, ...]) -> dict[str, str]:
    """The placeholders that --cut-at made for these tensors."""
    spare = {name: "{}_{}:0".format(*split_name(name)) for name in names}
    return {
        name: spare[name] if optimized.op(spare[name]) in PLACEHOLDERS else f"{node_name(name)}:0" for name in names
    }


def _copy(meta_graph: Message) -> Message:
    return protos.MetaGraphDef(signature_def=dict(meta_graph.signature_def))


def _signatures_of_file(meta_graph: Message, original: Subject, optimized: Subject) -> Message:
    """For an optimized model that has none: it keeps the original's names, unless --freeze named it after the keys."""
    if not (keys := signatures.serving_keys(meta_graph)):
        return meta_graph
    keyed, first = _copy(meta_graph), meta_graph.signature_def[keys[0]]
    name_after_keys(keyed, original.graph.marked(everywhere=FETCHABLE), ())
    outputs = signatures.tensors_of(keyed.signature_def[keys[0]].outputs).values()
    if any(optimized.has(name) and not original.has(name) for name in outputs):
        return keyed
    old_names = (name for side in (first.inputs, first.outputs) for name in signatures.tensors_of(side).values())
    return keyed if all(map(optimized.has, outputs)) and not all(map(optimized.has, old_names)) else meta_graph


def _declared_outputs(original: Subject, optimized: Subject) -> tuple[str, ...]:
    """Where the original has no signature: the fetches that we recorded in the optimized model, or its train_op."""
    recorded = signatures.tensors_by_key(optimized.meta_graph, "outputs").values()
    train_ops = (name for key in collections.TRAIN_KEYS for name in collections.node_list(original.meta_graph, key))
    return tuple(filter(original.has, recorded)) or tuple(filter(original.has, train_ops))


def _call_by_names(names: tuple[str, ...], optimized: Subject, is_guessed: bool = False) -> Call:
    outputs = {name: tensor_name(name) for name in names}
    present = {name: tensor for name, tensor in outputs.items() if optimized.has(tensor)}
    return Call(outputs, {}, present, [], is_guessed=is_guessed)


def _call_of_signature(
    key: str, meta_graph: Message, counterpart: Message, original: Subject, optimized: Subject, is_one_of_many: bool
) -> Call:
    def tensors(meta_graph: Message, side: str, prefix: str = "") -> dict[str, str]:
        infos = getattr(meta_graph.signature_def.get(key, protos.SignatureDef()), side)
        return {prefix + label: tensor_name(name) for label, name in signatures.tensors_of(infos).items()}

    prefix = f"{key}/" if is_one_of_many else ""
    inputs, their_inputs = tensors(meta_graph, "inputs"), tensors(counterpart, "inputs")
    # Some signatures also list tensors that are computed from their other inputs.
    listed = set(map(node_name, inputs.values()))
    inputs = {
        label: name
        for label, name in inputs.items()
        if original.has(name) and listed.isdisjoint({*original.needed([name])} - {node_name(name)})
    }
    return Call(
        tensors(meta_graph, "outputs", prefix),
        inputs,
        {label: name for label, name in tensors(counterpart, "outputs", prefix).items() if optimized.has(name)},
        [(their_inputs[label], name) for label, name in inputs.items() if label in their_inputs],
        signature=key,
    )


def _add_inputs(call: Call, original: Subject, optimized: Subject, feeds: list[str], renamed: dict[str, str]) -> None:
    """Add the feeds, then the placeholders that the outputs still need."""
    call.inputs |= {name: tensor_name(name) for name in feeds}
    needed = original.needed(call.outputs.values(), {*call.inputs.values()})
    fed = {*call.inputs.values(), *original.asset_paths}
    for name in needed:
        if f"{name}:0" not in fed and original.op(name) in (*PLACEHOLDERS, "PlaceholderWithDefault"):
            call.inputs[name] = f"{name}:0"
    paired = {tensor for _, tensor in call.optimized_inputs}
    call.optimized_inputs += [(renamed.get(name, name), name) for name in call.inputs.values() if name not in paired]
    trains = collections.node_list(original.meta_graph, "train_op")
    if any(not original.has_value(name) or node_name(name) in trains for name in call.outputs.values()):
        call.variables = [name for name in needed if original.op(name) in VARIABLES and optimized.op(name) in VARIABLES]
