"""What to run: which outputs to compare, and which tensor of the optimized model stands for each of the original's."""

from collections.abc import Mapping
from dataclasses import dataclass, field

from grappler import protos
from grappler.deploy.naming import name_after_keys
from grappler.errors import InputError
from grappler.formats.model import Container
from grappler.graph.names import find_tensor, node_name, split_name, tensor_name
from grappler.ops.traits import PLACEHOLDERS, VARIABLES
from grappler.program import collections, signatures
from grappler.schema import dtypes
from grappler.schema.messages import Message
from grappler.verification.comparison import Kind
from grappler.verification.ends import find_ends
from grappler.verification.loaders.base import Call
from grappler.verification.names import NewNames
from grappler.verification.request import Request
from grappler.verification.state import StatePair, find_racing_outputs, find_state_pairs
from grappler.verification.subject import Subject, draws_random_numbers
from grappler.verification.tables import TableTypes, find_tables
from grappler_core.flags import FETCHABLE


@dataclass(kw_only=True, eq=False)
class GraphCall(Call):
    """One run of a session. Tensors are named with their ports, and as the original names them."""

    outputs: dict[str, str]  # by label
    inputs: dict[str, str]  # by signature key, or by name
    optimized_outputs: dict[str, str]  # by label; those that the optimized model lacks are left out
    optimized_inputs: list[tuple[str, str]]  # (a tensor of the optimized model, the one whose value it gets)
    signature: str = ""
    prefix: str = ""  # of a signature's labels
    reads_assets: bool = False  # in the original, so that a session must be fed their paths
    variables: list[str] = field(default_factory=list)  # compared afterwards, when the call is made for its effects
    state: dict[str, StatePair] = field(default_factory=dict)  # by variable; the optimized model's is fed back
    racing: list[str] = field(default_factory=list)  # outputs to compute first, as their values are otherwise open
    tables: dict[str, TableTypes] = field(default_factory=dict)  # compared afterwards, like `variables`


def plan_calls(original: Subject, optimized: Subject, request: Request, cuts: Mapping[str, str]) -> list[GraphCall]:
    """`cuts` has the new placeholder for each tensor of --cut-at."""
    for name in (*request.fetch, *request.feed, *cuts):
        find_tensor(original.graph, name, "tensor of the original")
    chosen = chosen_signatures(original, request)
    names = NewNames(chosen, request.rename)
    if optimized.container is not Container.GRAPH_DEF:
        counterpart = names.under_old_keys(optimized.meta_graph)
    elif optimized.reported is not None:
        counterpart = names.under_old_keys(optimized.reported)
    else:
        counterpart = _signatures_of_file(chosen, original, optimized, names)

    if request.fetch:
        calls = [_call_by_names(request.fetch, optimized, names)]
    elif keys := signatures.serving_keys(chosen):
        calls = [_call_of_signature(key, chosen, counterpart, original, optimized, len(keys) > 1) for key in keys]
    else:
        calls = _calls_without_signatures(original, optimized, names)
    if not calls and not original.has_objects:
        raise InputError(f"no output of {original.label} is known; name some with --fetch")
    renamed = names.tensors | dict(pair[::-1] for call in calls for pair in call.optimized_inputs)
    renamed |= {tensor_name(name): placeholder for name, placeholder in cuts.items()}
    for call in calls:
        _add_inputs(call, original, optimized, [*request.feed, *cuts], renamed)
        needed = original.needed([*call.outputs.values(), *original.init_ops])
        call.may_be_random = draws_random_numbers(original.nodes(needed))
        needed = original.needed(call.outputs.values(), {*call.inputs.values()})
        call.racing = find_racing_outputs(original, call.outputs, needed)
        if request.state_as_io:
            signature = counterpart.signature_def.get(call.signature, protos.SignatureDef())
            pairs = find_state_pairs(original, optimized, call.signature, signature, request.rename)
            call.state = {name: pairs[name] for name in needed if name in pairs}
            call.variables += call.state
        if lacking := [label for label in call.outputs if label not in call.optimized_outputs]:
            option = "--signature" if call.signature else "--fetch"
            call.labels, call.fault = lacking, f"the optimized model lacks it; {option} says what to compare"
    return calls


def chosen_signatures(original: Subject, request: Request) -> Message:
    """A MetaGraph of nothing but those that --signature leaves."""
    chosen = _copy(original.meta_graph)
    if request.signature:
        signatures.keep_signatures(chosen, request.signature)
    return chosen


def content_call(original: Subject, optimized: Subject, calls: list[GraphCall]) -> GraphCall:
    """Computes nothing, and reads the variables that both models have, and the tables that the calls use in both."""
    ours = original.needed(name for call in calls for name in call.outputs.values())
    theirs = set(optimized.needed(name for call in calls for name in call.optimized_outputs.values()))
    # The init op keeps the path of each asset in a variable, and each model has a folder of its own.
    loaded = original.needed(original.init_ops) if original.asset_paths else []
    paths = {name for name in loaded if original.variables.get(name) == dtypes.STRING}
    return GraphCall(
        name="contents",
        labels=["contents"],
        kind=Kind.CONTENT,
        has_gradient=False,
        outputs={},
        inputs={},
        optimized_outputs={},
        optimized_inputs=[],
        variables=[name for name in original.variables if name in optimized.variables and name not in paths],
        tables={name: types for name, types in find_tables(original, ours).items() if name in theirs},
    )


def find_cuts(optimized: Subject, names: tuple[str, ...], new_names: Mapping[str, str] | None = None) -> dict[str, str]:
    """The placeholders that --cut-at made for these tensors."""
    renamed, cuts = {tensor_name(old): f"{new}:0" for old, new in (new_names or {}).items()}, {}
    for name in names:
        spare, own = (renamed.get(each, each) for each in ("{}_{}:0".format(*split_name(name)), f"{node_name(name)}:0"))
        cuts[name] = renamed.get(tensor_name(name)) or (spare if optimized.op(spare) in PLACEHOLDERS else own)
    return cuts


def _copy(meta_graph: Message) -> Message:
    return protos.MetaGraphDef(signature_def=dict(meta_graph.signature_def))


def _signatures_of_file(meta_graph: Message, original: Subject, optimized: Subject, names: NewNames) -> Message:
    """For an optimized model that has none: it keeps the original's names, unless --freeze named it after the keys."""
    if not (keys := signatures.serving_keys(meta_graph)):
        return meta_graph
    keyed, first = _copy(meta_graph), meta_graph.signature_def[keys[0]]
    name_after_keys(keyed, original.graph.marked(everywhere=FETCHABLE), ())
    if names.given:
        return max(map(names.with_new_nodes, (keyed, meta_graph)), key=lambda each: _count_present(each, optimized))
    outputs = signatures.tensors_of(keyed.signature_def[keys[0]].outputs).values()
    if any(optimized.has(name) and not original.has(name) for name in outputs):
        return keyed
    old_names = (name for side in (first.inputs, first.outputs) for name in signatures.tensors_of(side).values())
    return keyed if all(map(optimized.has, outputs)) and not all(map(optimized.has, old_names)) else meta_graph


def _count_present(meta_graph: Message, subject: Subject) -> int:
    sides = (signatures.tensors_by_key(meta_graph, side) for side in ("inputs", "outputs"))
    return sum(subject.has(name) for tensors in sides for name in tensors.values())


def _calls_without_signatures(original: Subject, optimized: Subject, new_names: NewNames) -> list[GraphCall]:
    """The fetches that we recorded in the optimized model, or the train_op and the ends that survive, or all ends."""
    old_names = {new: old for old, new in new_names.tensors.items()}
    recorded = [
        old_names.get(name, name) for name in signatures.tensors_by_key(optimized.meta_graph, "outputs").values()
    ]
    if names := tuple(filter(original.has, recorded)):
        return [_call_by_names(names, optimized, new_names)]
    calls, ends = [], find_ends(original)
    train_ops = (name for key in collections.TRAIN_KEYS for name in collections.node_list(original.meta_graph, key))
    if names := tuple(filter(original.has, train_ops)):
        surviving = set(find_ends(optimized)).difference(names)
        calls, ends = [_call_by_names(names, optimized, new_names)], [name for name in ends if name in surviving]
    return [*calls, *(_call_by_names((name,), optimized, new_names, is_optional=True) for name in ends)]


def _call_by_names(
    names: tuple[str, ...], optimized: Subject, new_names: NewNames, is_optional: bool = False
) -> GraphCall:
    outputs = {name: tensor_name(name) for name in names}
    return GraphCall(
        name=", ".join(outputs),
        labels=list(outputs),
        is_optional=is_optional,
        outputs=outputs,
        inputs={},
        optimized_outputs={name: tensor for name in names if optimized.has(tensor := new_names.tensor(name))},
        optimized_inputs=[],
    )


def _call_of_signature(
    key: str, meta_graph: Message, counterpart: Message, original: Subject, optimized: Subject, is_one_of_many: bool
) -> GraphCall:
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
    outputs, their_outputs = tensors(meta_graph, "outputs", prefix), tensors(counterpart, "outputs", prefix)
    dangling = [label for label, name in their_inputs.items() if label in inputs and not optimized.has(name)]
    has_fault = dangling and optimized.container is not Container.GRAPH_DEF
    return GraphCall(
        name=key,
        labels=list(outputs),
        fault=f"the optimized model lacks the tensor of its input {dangling[0]!r}" if has_fault else "",
        outputs=outputs,
        inputs=inputs,
        optimized_outputs={label: name for label, name in their_outputs.items() if optimized.has(name)},
        optimized_inputs=[(their_inputs[label], name) for label, name in inputs.items() if label in their_inputs],
        signature=key,
        prefix=prefix,
    )


def _add_inputs(
    call: GraphCall, original: Subject, optimized: Subject, feeds: list[str], renamed: dict[str, str]
) -> None:
    """Add the feeds, then the placeholders that the outputs still need."""
    # Whoever calls a signature can feed its inputs only by their keys.
    by_key = {*call.inputs.values()} if optimized.container is not Container.GRAPH_DEF else set()
    by_key -= set(map(tensor_name, feeds))
    call.inputs |= {name: tensor_name(name) for name in feeds}
    needed = original.needed(call.outputs.values(), {*call.inputs.values()})
    fed = {*call.inputs.values(), *original.asset_paths}
    for name in needed:
        if f"{name}:0" not in fed and original.op(name) in (*PLACEHOLDERS, "PlaceholderWithDefault"):
            call.inputs[name] = f"{name}:0"
    call.reads_assets = not set(map(node_name, original.asset_paths)).isdisjoint(needed)
    paired = by_key | {tensor for _, tensor in call.optimized_inputs}
    call.optimized_inputs += [(renamed.get(name, name), name) for name in call.inputs.values() if name not in paired]
    trains = collections.node_list(original.meta_graph, "train_op")
    if any(not original.has_value(name) or node_name(name) in trains for name in call.outputs.values()):
        call.variables = [name for name in needed if original.op(name) in VARIABLES and optimized.op(name) in VARIABLES]
