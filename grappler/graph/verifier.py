"""Checks that a graph is well formed. Tests run it after every pass."""

from collections import Counter

import numpy as np

from grappler.graph.core import Graph
from grappler_core.flags import FETCHABLE, MERGE, NAMED, NEXT_ITERATION, RESULT


def find_faults(graph: Graph) -> set[str]:
    names = [graph.name(node) for node in range(graph.n_nodes)]
    faults = {f"{name!r} is the name of several nodes" for name, count in Counter(names).items() if count > 1}
    indptr, ports = np.asarray(graph.indptr), np.asarray(graph.ports)
    for node, name in enumerate(names):
        inputs, controls, kind = graph.inputs(node), graph.controls(node), graph.kind(node)
        if (
            len(inputs) + len(controls) != indptr[node + 1] - indptr[node]
            or (ports[indptr[node] + len(inputs) : indptr[node + 1]] >= 0).any()
        ):
            faults.add(f"{name!r} has a data input after a control input")
        if graph.flags(node) & RESULT and inputs and controls:
            faults.add(f"the result {name!r} has a control input")
        for producer in [*(producer for producer, _ in inputs), *controls]:
            if producer >= node and not (graph.flags(producer) & NEXT_ITERATION and graph.flags(node) & MERGE):
                faults.add(f"{name!r} comes before its input {names[producer]!r}")
        if kind.n_inputs is None:
            continue
        if kind.n_inputs != len(inputs):
            faults.add(f"{name!r} has {len(inputs)} inputs, and its {kind.op} takes {kind.n_inputs}")
        for slot, ((producer, port), wanted) in enumerate(zip(inputs, kind.input_types, strict=False)):
            source = graph.kind(producer)
            if source.n_inputs is not None and source.output_type(port) != wanted:
                faults.add(f"input {slot} of {name!r} is not of the type it takes")
    return faults


def find_new_faults(before: Graph, after: Graph) -> list[str]:
    """What is wrong with `after` that was right in `before`, lost fetches included."""
    faults = find_faults(after) - find_faults(before)
    named = (before.name(node) for node in before.having(NAMED | FETCHABLE))
    return sorted(faults | {f"{name!r} was to be kept, and is gone" for name in named if after.find(name) is None})
