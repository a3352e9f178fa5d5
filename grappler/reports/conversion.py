"""The report's "conversion" in words, for the terminal and the page."""

from typing import Any

MAX_NAMED_NODES = 3
MAX_NAMES_WIDTH = 80  # but one node is always named
MAX_NAMED_OBSTACLES = 5  # in an error
OBSTACLE_HEADERS = ("op", "nodes", "why", "may help")


def conversion_heading(conversion: dict[str, Any]) -> str:
    if n_nodes := sum(obstacle["count"] for obstacle in conversion["obstacles"]):
        return f"{conversion['converter']} will not take {n_nodes:,} {'node' if n_nodes == 1 else 'nodes'}"
    return f"{conversion['converter']} has every op that is left. To convert it"


def obstacle_rows(conversion: dict[str, Any]) -> list[tuple[str, str, str, str]]:
    return [(each["op"], _nodes(each), each["reason"], each["option"] or "") for each in conversion["obstacles"]]


def obstacles_in_a_sentence(conversion: dict[str, Any]) -> str:
    rows = obstacle_rows(conversion)
    parts = [
        f"{op} at {nodes} ({reason}{f'; {option} may help' if option else ''})"
        for op, nodes, reason, option in rows[:MAX_NAMED_OBSTACLES]
    ]
    return f"{conversion_heading(conversion)}: {', '.join(parts)}{', and others' * (len(rows) > len(parts))}"


def _nodes(obstacle: dict[str, Any]) -> str:
    shown = obstacle["nodes"][:MAX_NAMED_NODES]
    names = [node["name"] + (f" (in {node['in_function']})" if node["in_function"] else "") for node in shown]
    while len(names) > 1 and len(", ".join(names)) > MAX_NAMES_WIDTH:
        names.pop()
    n_more = obstacle["count"] - len(names)
    return ", ".join(names) + (f" and {n_more:,} more" if n_more else "")
