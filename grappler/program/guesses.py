"""The likely outputs of a graph that names none."""

from typing import NamedTuple

import numpy as np

from grappler.functions.calls import USES_FUNCTION
from grappler.functions.library import Library
from grappler.graph.core import Graph
from grappler.ops.traits import EXITS, INPUTS, VARIABLES, op_set
from grappler.program.anatomy import BATCH_READERS, Anatomy
from grappler.program.columns import Mask
from grappler.schema import dtypes
from grappler_core.flags import CONST, IDENTITY, MERGE, SWITCH

MAX_LIKELY_OUTPUTS = 20
MAX_HINTED_OUTPUTS = 5
MAX_COMPARED = 64  # the bits of a word

_PROBABILITIES = op_set("Softmax Sigmoid")
_NO_RESULTS = INPUTS | VARIABLES | BATCH_READERS | op_set("ReadVariableOp NoOp _Arg")


class Guess(NamedTuple):
    ranked: list[str]  # the likeliest first
    together: list[str]  # the first, and those that seem to be further outputs of the same model


def guess_outputs(anatomy: Anatomy) -> Guess:
    """What has the most layers behind it comes first, and losses last."""
    graph, scoring = anatomy.columns.graph, anatomy.scoring
    ends = _ends(anatomy)
    candidates = ends | (anatomy.predictions | anatomy.generated | anatomy.decisions) & ~anatomy.is_nested
    nodes = np.flatnonzero(candidates)
    if len(nodes) > MAX_COMPARED:
        depths = anatomy.values.heaviest(anatomy.layer_counts)
        nodes = nodes[np.lexsort((-depths[nodes], scoring[nodes], ~anatomy.generated[nodes]))[:MAX_COMPARED]]
    layers = _layers_behind(anatomy, nodes.tolist())
    is_trained = anatomy.values.before(anatomy.backward)[anatomy.layers]
    counts = anatomy.layer_counts[anatomy.layers]

    def rank(node: int) -> tuple[int, ...]:
        return (
            not anatomy.generated[node],
            bool(scoring[node]),
            bool(anatomy.targets[node]),
            -counts[layers[node]].sum(),
            bool(is_trained[layers[node]].any()),  # a tower for evaluation beats its twin
            not _gives_probabilities(graph, node),
            not (anatomy.predictions[node] or anatomy.decisions[node]),
            not graph.has(node, IDENTITY),  # it is there to give a name
            graph.op(node) in EXITS or graph.has(node, MERGE),
            graph.name_id(node),
        )

    ranked = sorted(layers, key=rank)
    return Guess(
        _names(graph, ranked)[:MAX_LIKELY_OUTPUTS], _names(graph, _together(anatomy, ranked, layers)) if ranked else []
    )


def likely_outputs(graph: Graph, library: Library) -> list[str]:
    return guess_outputs(Anatomy(graph, library)).ranked


def hint_at_outputs(graph: Graph, library: Library) -> str:
    """A clause to end a message with, or nothing."""
    names = likely_outputs(graph, library)[:MAX_HINTED_OUTPUTS]
    return f"; likely outputs for --fetch: {', '.join(names)}" if names else ""


def _ends(anatomy: Anatomy) -> Mask:
    """The forward values that only gradients and summaries read, if anything does."""
    nodes, forward = anatomy.columns, anatomy.forward
    is_read = anatomy.values.read_by(forward | anatomy.writes & ~anatomy.backward)
    ends = forward & ~is_read & ~anatomy.is_nested & ~nodes.with_ops(_NO_RESULTS) & ~nodes.having(CONST)
    ends &= ~(nodes.having(IDENTITY) & anatomy.values.readers(nodes.with_ops(VARIABLES | {"ReadVariableOp"})))
    ends[nodes.inputs_at(1, nodes.having(SWITCH))[1]] = False  # conditions
    return nodes.by_kind(ends, lambda kind: kind.n_inputs is None or bool(kind.output_types))


def _layers_behind(anatomy: Anatomy, nodes: list[int]) -> dict[int, Mask]:
    """For each node, which of the layers lead to it."""
    words = anatomy.values.before_each(nodes)[anatomy.layers]
    return {node: words & np.uint64(1 << bit) != 0 for bit, node in enumerate(nodes)}


def _gives_probabilities(graph: Graph, node: int) -> bool:
    """Whether it is a Softmax or a Sigmoid, or just gives one a name or a shape."""
    for _ in range(3):
        if graph.op(node) in _PROBABILITIES:
            return True
        if graph.op(node) not in ("Identity", "Reshape", "Squeeze") or not graph.inputs(node):
            break
        node = graph.inputs(node)[0][0]
    return False


def _together(anatomy: Anatomy, ranked: list[int], layers: dict[int, Mask]) -> list[int]:
    graph, (first, *others) = anatomy.columns.graph, ranked
    others = [node for node in others if not anatomy.scoring[node]]
    if anatomy.generated[first]:
        return [first]
    if not anatomy.trains and not anatomy.scoring.any():
        # Someone exported this for inference. While it has variables, it also has what they left unused.
        if graph.kinds_with_ops(VARIABLES):
            others = [n for n in others if not (layers[n] <= layers[first]).all() or (layers[n] == layers[first]).all()]
            others = [node for node in others if graph.has(node, IDENTITY) or not graph.has(first, IDENTITY)]
        return [first, *(node for node in others if graph.op(node) not in EXITS)]
    chosen, covered = [first], layers[first].copy()
    is_scored = anatomy.values.before(anatomy.scoring)[anatomy.layers]
    for node in others:  # another head has the same trunk, and trained layers of its own
        if (layers[node] & covered).any() and (layers[node] & ~covered & is_scored).any():
            chosen.append(node)
            covered |= layers[node]
    return chosen


def _names(graph: Graph, nodes: list[int]) -> list[str]:
    """A call gives all of its results."""
    names = []
    for node in nodes:
        types = graph.kind(node).output_types if graph.has(node, USES_FUNCTION) else ()
        ports = [port for port, dtype in enumerate(types) if dtype != dtypes.RESOURCE] or [0]
        names += [f"{graph.name(node)}:{port}" if port else graph.name(node) for port in ports]
    return names
