"""The report's "conversion" in words, for the terminal and the page."""

from typing import Any

MAX_NAMED_NODES = 3
OBSTACLE_HEADERS = ("op", "nodes", "why", "may help")


def conversion_heading(conversion: dict[str, Any]) -> str:
    if n_nodes := sum(obstacle["count"] for obstacle in conversion["obstacles"]):
        return f"{conversion['converter']} will not take {n_nodes:,} {'node' if n_nodes == 1 else 'nodes'}"
    return f"{conversion['converter']} has every op that is left. To convert it"


def obstacle_rows(conversion: dict[str, Any]) -> list[tuple[str, str, str, str]]:
    return [(each["op"], _nodes(each), each["reason"], each["option"] or "") for each in conversion["obstacles"]]


def _nodes(obstacle: dict[str, Any]) -> str:
    shown = obstacle["nodes"][:MAX_NAMED_NODES]
    names = (node["name"] + (f" (in {node['in_function']})" if node["in_function"] else "") for node in shown)
    n_more = obstacle["count"] - len(shown)
    return ", ".join(names) + (f" and {n_more:,} more" if n_more else "")
