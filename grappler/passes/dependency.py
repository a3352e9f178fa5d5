"""Removes control edges that order nothing, and the nodes that only carry them."""

import re
from collections.abc import Callable

import numpy as np

from grappler.graph.core import Edit, Graph
from grappler.rewrite.context import Context
from grappler_core import bypass, queries
from grappler_core.flags import IDENTITY, IDENTITY_N, RESULT
from grappler_core.reduction import find_redundant_controls

MAX_SWEEPS = 4  # a bypass hands edges on, and the next reduction drops most of them

_REASONS_TO_STAY = {
    bypass.HAS_ROLE: "it is fetched, fed or kept",
    bypass.ANCHORS_BRANCH: "a control dependency on it marks one branch of a Switch, or a fed tensor",
    bypass.GATES_MERGE: "it holds a control dependency for a Merge or a function's result",
    bypass.READS_REFERENCE: "it reads a reference variable",
    bypass.ADDS_EDGES: "handing its control dependencies to each consumer would add edges",
    bypass.CROSSES_DEVICES: "it is on a different device than its neighbours, and saves a transfer",
}
_HOST = re.compile(r"(/(job|replica|task):[^/]*)*")


def run(graph: Graph, context: Context) -> Graph:
    for _ in range(MAX_SWEEPS):
        before, graph = graph, _sweep(graph, context)
        if graph is before:
            break
    if queries.spans_devices(graph):
        graph = _group_controls(graph, lambda device: device, "")
        graph = _group_controls(graph, _host_of, "/device:CPU:0")
    return graph


def _sweep(graph: Graph, context: Context) -> Graph:
    if not graph.has_any(IDENTITY | IDENTITY_N) and not graph.n_control_edges:
        return graph
    edit = Edit(graph)
    verdicts = bypass.bypass_idle_nodes(edit, find_redundant_controls(graph), graph.catalog.kind("NoOp"))
    for node in context.trace.subjects(graph):
        if verdicts[node] == bypass.BYPASSED:
            context.trace.changed(edit, node, "is bypassed: nothing reads a value that it computes")
        elif verdicts[node] != bypass.UNTOUCHED:
            context.trace.stays(graph, node, _REASONS_TO_STAY[verdicts[node]])
    return edit.commit()


def _host_of(device: str) -> str:
    match = _HOST.match(device)
    return match[0] if match else ""


def _group_controls(graph: Graph, place_of: Callable[[str], str], device_suffix: str) -> Graph:
    """Control inputs from one other place go through one NoOp there, so that one signal crosses over."""
    controls_before = np.concatenate([[0], np.cumsum(np.asarray(graph.ports) < 0)])
    edit = None
    for node in np.flatnonzero(np.diff(controls_before[np.asarray(graph.indptr)]) > 1).tolist():
        if not (own_place := place_of(graph.device(node))) or graph.has(node, RESULT):
            continue
        groups: dict[str, list[int]] = {}
        for control in graph.controls(node):
            groups.setdefault(place_of(graph.device(control)), []).append(control)
        for place, controls in groups.items():
            if place and place != own_place and len(controls) > 1:
                edit = edit or Edit(graph)
                group = edit.add("/controls", graph.catalog.kind("NoOp"), [], node)
                edit.place(group, place + device_suffix, colocation=b"")
                for control in controls:
                    edit.add_control(group, control)
                edit.remove_controls(node, set(controls))
                edit.add_control(node, group)
    return edit.commit() if edit else graph
