"""--clear-devices: a model runs wherever it is loaded, not where it was trained."""

import re

import numpy as np

from grappler.functions.module import Module
from grappler.graph.core import Edit, Graph
from grappler.program.program import Program
from grappler.schema.messages import serialize
from grappler_core.flags import COLOCATED

_ON_ANY_MACHINE = re.compile(r"(/?(job:localhost|(replica|task):(0|\*)|(device:)?cpu(:(0|\*))?))*/?", re.IGNORECASE)


def _devices_by_payload(graph: Graph) -> dict[int, str]:
    payloads, nodes = np.unique(np.asarray(graph.payloads), return_index=True)
    devices = zip(payloads.tolist(), map(graph.device, nodes.tolist()), strict=True)
    return {payload: device for payload, device in devices if device}


def list_devices(module: Module) -> list[str]:
    """All that the top graph and its functions are placed on."""
    devices = set(_devices_by_payload(module.top.graph).values())
    for function in module.functions():
        if function.body is None:
            devices.update(node.device for node in function.definition().node_def)
        else:
            devices.update(_devices_by_payload(function.body.graph).values())
    return sorted(devices - {""})


def foreign_devices(module: Module) -> list[str]:
    """Those that a plain session lacks: it has one CPU, and belongs to no cluster."""
    return [device for device in list_devices(module) if not _ON_ANY_MACHINE.fullmatch(device)]


def note_foreign_devices(module: Module, notes: list[str]) -> None:
    if devices := foreign_devices(module):
        others = f" and {len(devices) - 1:,} more" if len(devices) > 1 else ""
        notes.append(
            f"nodes are pinned to {devices[0]!r}{others}, so a session without such a device refuses the model; "
            "--clear-devices lets it run anywhere"
        )


def clear_devices(program: Program) -> None:
    program.mark_roles()  # which tells the functions that will be written
    module, program.is_unplaced = program.module, True
    module.top.graph = _cleared(module.top.graph)
    for function in module.functions():
        if function.body is not None:
            function.body.graph = _cleared(function.body.graph)
        else:
            definition = function.definition()
            for node in definition.node_def:
                node.device = ""
                node.attr.pop("_class", None)
            function.data = serialize(definition)


def _cleared(graph: Graph) -> Graph:
    """Node by node, since one that changes loses its recorded shapes."""
    placed = np.flatnonzero(np.isin(np.asarray(graph.payloads), list(_devices_by_payload(graph))))
    edit = Edit(graph)
    for node in [*placed.tolist(), *graph.having(COLOCATED)]:
        edit.place(node, "", b"")
    return edit.commit()
