"""Names of nodes and tensors, as users and collections write them."""

import re
from collections.abc import Iterable

from grappler.errors import InputError
from grappler.graph.core import Graph

NODE_NAME = re.compile(r"[A-Za-z0-9.][A-Za-z0-9_./>-]*")  # what TensorFlow takes

_MAX_NAMES_COMPARED = 20_000


def split_name(name: str) -> tuple[str, int]:
    """The node and port of `node`, `node:port` or `^node`."""
    node, colon, port = (name := name.removeprefix("^")).rpartition(":")
    return (node, int(port)) if colon and port.isascii() and port.isdigit() and len(port) < 10 else (name, 0)


def node_name(name: str) -> str:
    return split_name(name)[0] if ":" in name else name.removeprefix("^")


def tensor_name(name: str) -> str:
    """With its port spelled out."""
    node, port = split_name(name)
    return f"{node}:{port}"


def suggest(name: str, candidates: Iterable[str]) -> str:
    """A clause that offers the candidates nearest to `name`, or nothing."""
    import difflib
    import itertools

    wanted = name.lower()
    candidates = list(candidates)
    near = [other for other in candidates if other.lower() == wanted or other.lower().endswith(f"/{wanted}")][:3]
    similar_length = (other for other in reversed(candidates) if abs(len(other) - len(name)) <= len(name) // 2 + 2)
    by_lower_case = {other.lower(): other for other in itertools.islice(similar_length, _MAX_NAMES_COMPARED)}
    near += map(by_lower_case.__getitem__, difflib.get_close_matches(wanted, by_lower_case))
    return f"; did you mean {' or '.join(map(repr, list(dict.fromkeys(near))[:3]))}?" if near else ""


def find_tensor(graph: Graph, name: str, role: str) -> tuple[int, int]:
    """The (node, port) that a user named as this `role`, such as "fetch"."""
    wanted, port = split_name(name)
    node = graph.find(wanted)
    if node is None:
        raise InputError(f"unknown {role} {name!r}{suggest(wanted, map(graph.name, range(graph.n_nodes)))}")
    if port and port >= len(graph.kind(node).output_types) and graph.kind(node).n_inputs is not None:
        raise InputError(f"unknown {role} {name!r}: that {graph.op(node)} has no output {port}")
    return node, port
