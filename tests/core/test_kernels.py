"""Each kernel against a plain Python version, on random graphs."""

import random

import numpy as np
import pytest

from grappler import protos
from grappler.graph.core import Edit
from grappler_core import prune
from grappler_core.emit import emit
from grappler_core.flags import FETCHABLE
from grappler_core.numbering import merge_nodes, number_values
from grappler_core.parallel import MIN_NODES_PER_PART
from grappler_core.reduction import find_redundant_controls
from support.wiring import load, random_graph, wiring, wiring_of_core

PRUNABLE = {"Identity": 1, "StopGradient": 1, "Tanh": 1, "AddV2": 2, "NoOp": 0, "Const": 0}
seeds = pytest.mark.parametrize("seed", range(40))


def source(text):
    return text.lstrip("^")


def closure(inputs, roots):
    seen, pending = set(), list(roots)
    while pending:
        if (name := pending.pop()) not in seen:
            seen.add(name)
            pending += map(source, inputs[name])
    return seen


def without_repeated_controls(inputs):
    kept = []
    for text in inputs:
        if not text.startswith("^") or source(text) not in map(source, kept):
            kept.append(text)
    return kept


def by_name(graph_def):
    return {n.name: (n.op, n.device, dict(n.attr), without_repeated_controls(n.input)) for n in graph_def.node}


def as_sets(inputs_by_name):
    return {
        name: ([text for text in inputs if text[0] != "^"], sorted(text for text in inputs if text[0] == "^"))
        for name, inputs in inputs_by_name.items()
    }


@pytest.mark.parametrize(("seed", "n_nodes"), [*((seed, 40) for seed in range(40)), (0, 3 * MIN_NODES_PER_PART)])
def test_scan_sorts_and_emit_gives_the_nodes_back(seed, n_nodes):
    graph_def, _ = random_graph(seed, PRUNABLE, n_nodes, devices=("", "/cpu:0"))
    graph = load(graph_def)
    assert wiring_of_core(graph) == wiring(graph_def)
    assert all(
        producer < node
        for node in range(graph.n_nodes)
        for producer in graph.producers[graph.indptr[node] : graph.indptr[node + 1]]
    )
    edit = Edit(graph.marked(everywhere=FETCHABLE))
    for node in range(0, n_nodes, 2):  # so that these are encoded anew
        edit.rename(node, edit.name(node))
    rewritten = edit.commit()
    for splice_bytes in (0, 1 << 30):
        for source in (graph, rewritten):
            emitted = protos.GraphDef.FromString(b"".join(emit(source, [], splice_bytes)))
            assert by_name(emitted) == by_name(graph_def)


@seeds
def test_closure(seed):
    graph_def, roots = random_graph(seed, PRUNABLE)
    graph = load(graph_def, roots)
    assert {graph.name(node) for node in np.flatnonzero(prune.close_fanin(graph))} == closure(wiring(graph_def), roots)


def trivial_nodes(graph_def, roots):
    nodes, inputs = {node.name: node for node in graph_def.node}, wiring(graph_def)
    live, trivial = closure(inputs, roots), set()
    for name in live - set(roots):
        own = without_repeated_controls(inputs[name])
        n_data = sum(inputs[other].count(name) for other in live)
        n_control = sum(f"^{name}" in inputs[other] for other in live)
        if nodes[name].op in ("NoOp", "Const"):
            is_trivial = not own and not n_data
        else:
            is_trivial = nodes[name].op == "StopGradient" or (
                nodes[name].op == "Identity" and len(own) == 1 and not n_control
            )
            is_trivial &= len(own) * (n_data + n_control) <= len(own) + n_data + n_control
            is_trivial &= all(nodes[source(text)].device == nodes[name].device for text in own)
        trivial |= {name} if is_trivial else set()
    return live, trivial


@seeds
def test_selection_and_forwarding(seed):
    graph_def, roots = random_graph(seed, PRUNABLE, devices=("", "", "", "", "/cpu:0"))
    graph, inputs = load(graph_def, roots), wiring(graph_def)
    live, trivial = trivial_nodes(graph_def, roots)
    verdicts = prune.close_fanin(graph)
    prune.select_trivial(graph, verdicts)
    assert {graph.name(node) for node in np.flatnonzero(verdicts == prune.BYPASSED)} == trivial

    def forwarded(text):
        if source(text) not in trivial:
            return [text]
        return [
            f"^{source(part)}" if text[0] == "^" else part for own in inputs[source(text)] for part in forwarded(own)
        ]

    expected = {
        name: without_repeated_controls(
            sorted((part for text in inputs[name] for part in forwarded(text)), key=lambda t: t[0] == "^")
        )
        for name in live - trivial
    }
    assert as_sets(wiring_of_core(prune.forward_inputs(graph, verdicts))) == as_sets(expected)


@pytest.mark.parametrize(("seed", "n_nodes"), [(seed, 40) for seed in range(30)] + [(0, 400), (1, 400)])
def test_transitive_reduction(seed, n_nodes):
    graph_def, _ = random_graph(seed, {"Timestamp": 0, "DeepCopy": 1}, n_nodes, max_controls=4)  # all stateful
    graph, inputs = load(graph_def), wiring(graph_def)
    redundant = find_redundant_controls(graph)
    for node in range(graph.n_nodes):
        own = inputs[graph.name(node)]
        behind_inputs = closure(inputs, [source(text) for producer in own for text in inputs[source(producer)]])
        expected = [text[0] == "^" and (source(text) in behind_inputs or text == "^n0") for text in own]
        assert (redundant[graph.indptr[node] : graph.indptr[node + 1]] > 0).tolist() == expected


@seeds
def test_value_numbering(seed):
    ops = {"Tanh": 1, "Neg": 1, "AddV2": 2, "Sub": 2, "Const": 0, "DeepCopy": 1}
    graph_def, roots = random_graph(seed, ops, 80, shuffled=False)
    leader, first = {}, {}
    for node in graph_def.node:
        data = [leader[text] for text in node.input if text[0] != "^"]
        controls = frozenset(leader[source(text)] for text in node.input if text[0] == "^")
        key = (node.op, *(sorted(data) if node.op == "AddV2" else data), controls)
        is_unique = node.name in roots or node.op in ("DeepCopy", "Placeholder")
        leader[node.name] = node.name if is_unique else first.setdefault(key, node.name)
    graph = load(graph_def, roots)
    leaders = number_values(graph, {}, set(), np.zeros(graph.n_nodes, np.int32))
    assert {graph.name(node): graph.name(other) for node, other in enumerate(leaders)} == leader
    assert wiring_of_core(merge_nodes(graph, leaders)).keys() == set(leader.values())


@seeds
def test_edit_reads_see_changes_and_commit_keeps_them(seed):
    graph_def, _ = random_graph(seed, {"Tanh": 1, "AddV2": 2}, shuffled=False)
    edit, inputs, draw = Edit(load(graph_def).marked(everywhere=FETCHABLE)), wiring(graph_def), random.Random(seed)
    for _ in range(30):
        node = draw.randrange(1, 40)
        earlier = draw.randrange(node)
        name, other, change = f"n{node}", f"n{earlier}", draw.choice(["redirect", "input", "control", "uncontrol"])
        if change == "redirect":
            edit.redirect(node, {0: (earlier, 0)})
            inputs = {key: [other if text == name else text for text in texts] for key, texts in inputs.items()}
        elif change == "input":
            edit.set_input(node, 0, (earlier, 0))
            inputs[name][0] = other
        elif change == "control":
            edit.add_control(node, earlier)
            inputs[name].append(f"^{other}")
        else:
            edit.remove_controls(node, {earlier})
            inputs[name] = [text for text in inputs[name] if text != f"^{other}"]
        assert edit.n_consumers(earlier) == sum(texts.count(other) for texts in inputs.values())
    assert wiring_of_core(edit.commit()) == {name: without_repeated_controls(texts) for name, texts in inputs.items()}


def test_wrappers_check_ids_and_lengths():
    graph = load(random_graph(0, PRUNABLE)[0])
    for out_of_range in (
        lambda: graph.inputs(40),
        lambda: Edit(graph).op(-1),
        lambda: prune.close_fanin(graph, roots=[40]),
    ):
        with pytest.raises(IndexError):
            out_of_range()
    with pytest.raises(ValueError, match="3 entries for 40 nodes"):
        prune.forward_inputs(graph, np.ones(3, np.uint8))
