"""How a call meets a model's variables: those that --state-as-io hands to the caller, and reads that race a write."""

from collections.abc import Mapping
from typing import NamedTuple

from grappler.deploy.state import INPUT_SUFFIX, OUTPUT_SUFFIX, state_stems
from grappler.deploy.state.writes import WRITES
from grappler.ops.traits import VARIABLES
from grappler.program import signatures
from grappler.program.resources import origin, resource_name
from grappler.schema.messages import Message
from grappler.verification.subject import Subject


class StatePair(NamedTuple):
    """The optimized model's tensors for one of the original's variables."""

    input: str
    output: str


def find_state_pairs(
    original: Subject, optimized: Subject, key: str, signature: Message, new_names: Mapping[str, str]
) -> dict[str, StatePair]:
    """By the variable's node. `signature` is the optimized model's of this key; without one, names tell."""

    def find(name: str, infos: Message) -> str | None:
        new = new_names.get(f"{key}/{name}", new_names.get(name))
        listed = signatures.tensors_of(infos).get(new or name)
        candidates = [listed] if listed else [f"{each}:0" for each in (f"{key}/{name}", new or name)]
        return next(filter(optimized.has, candidates), None)

    graph, stems, pairs = original.graph, state_stems(original.graph), {}
    for node in graph.with_ops(VARIABLES):
        stem = stems[resource_name(graph, node)]
        if source := find(stem + INPUT_SUFFIX, signature.inputs):
            pairs[graph.name(node)] = StatePair(source, find(stem + OUTPUT_SUFFIX, signature.outputs) or source)
    return pairs


def find_racing_outputs(original: Subject, outputs: Mapping[str, str], needed: list[str]) -> list[str]:
    """The labels of those that only read, and read what another output writes in no fixed order with them.

    A metric's value and its update are such a pair. `needed` are the nodes that run for all of them.
    """
    graph, writes = original.graph, [name for name in needed if original.op(name) in WRITES]
    if len(outputs) < 2 or not writes:
        return []

    def variables_of(name: str) -> set[int]:
        node = graph.find(name)
        assert node is not None
        sources = {origin(graph, tensor)[0] for tensor in graph.inputs(node)}
        return {source for source in sources if graph.op(source) in VARIABLES}

    before = [(variables_of(write), set(original.needed([write]))) for write in writes]
    racing = []
    for label, tensor in outputs.items():
        own = original.needed([tensor])
        reads = {name: variables for name in own if (variables := variables_of(name))}
        if set(own).isdisjoint(writes) and any(
            variables & written and name not in earlier
            for name, variables in reads.items()
            for written, earlier in before
        ):
            racing.append(label)
    return racing
