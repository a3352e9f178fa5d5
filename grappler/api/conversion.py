"""What stands between a result and its target's runtime: the report's "conversion"."""

import os
import shlex
from typing import Any

from grappler.program.program import Program
from grappler.targets.converter import Converter
from grappler.targets.handover import hand_over
from grappler.targets.obstacles import find_obstacles

MAX_LISTED_NODES = 20  # for each obstacle


def describe_conversion(program: Program, converter: Converter, path: str | None, is_folder: bool) -> dict[str, Any]:
    """`path` is where the model goes, if that is known."""
    path = path or ("saved_model" if is_folder else "model.pb")
    model = hand_over(program, f".{os.sep}{path}" if path.startswith("-") else path, is_folder)
    groups: dict[tuple[str, str, str | None], list[dict[str, str]]] = {}
    for function, (node, reason, option) in find_obstacles(program.module, converter, model):
        groups.setdefault((node.op, reason, option), []).append({"name": node.name, "in_function": function})
    obstacles = [
        {"op": op, "reason": reason, "option": option, "count": len(nodes), "nodes": nodes[:MAX_LISTED_NODES]}
        for (op, reason, option), nodes in groups.items()
    ]
    return {
        "target": converter.name,
        "converter": converter.version,
        "obstacles": obstacles,
        "command": None if obstacles else shlex.join(converter.command(model)),
    }
