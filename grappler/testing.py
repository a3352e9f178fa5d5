"""Evaluate and compare graphs in tests.

Every function takes our messages or TensorFlow's and leaves them unchanged. Evaluating needs TensorFlow (the
`verify` extra), and runs the graph exactly as given: every automatic optimization is off, inside calls too.
"""

from collections.abc import Iterable, Mapping
from itertools import islice
from typing import Any, TypeAlias

from grappler.errors import InputError
from grappler.graph.names import suggest
from grappler.schema.messages import Message
from grappler.verification.graph_diff import differences
from grappler.verification.runtime import unoptimized_session

__all__ = ["compare_graphs", "count_op_nodes", "evaluate_fetch_nodes", "evaluate_nodes"]

_MAX_SHOWN_DIFFERENCES = 10

_Feed: TypeAlias = Mapping[str, Any] | Iterable[tuple[str, Any]]


def evaluate_nodes(graph_def: Message, node_names: Iterable[str], feed: _Feed | None = None) -> list[Any]:
    """The numpy value of each name.

    A name without a port means output 0. A node without outputs, or `^name`, is just run, and its value is None.
    """
    return _evaluate(graph_def, node_names, dict(feed or {}), init_ops=())


def evaluate_fetch_nodes(item: Any) -> list[Any]:
    """The values of a GrapplerItem's fetches, after running its init ops in order. Both see the feeds with values."""
    feed = {name: value for name, value in item.feed if value is not None}
    return _evaluate(item.graph, item.fetch, feed, item.init_ops)


def compare_graphs(want: Message, got: Message) -> None:
    """Raise AssertionError, naming the first differences, unless the graphs have the same nodes and functions.

    Nodes are compared by name, op, device, inputs and attribute values. The order of nodes, of functions and of
    control inputs does not matter, and the input `x` equals `x:0`.
    """
    if found := list(islice(differences(want, got), _MAX_SHOWN_DIFFERENCES)):
        raise AssertionError("\n  ".join(["the graphs differ:", *found]))


def count_op_nodes(graph_def: Message, op: str) -> int:
    """How many nodes of the top-level graph have this op. Function bodies do not count."""
    return sum(node.op == op for node in graph_def.node)


def _evaluate(graph_def: Message, fetch: Iterable[str], feed: Mapping[str, Any], init_ops: Iterable[str]) -> list[Any]:
    with unoptimized_session(graph_def) as session:
        feed_dict = {_look_up(session.graph, name): value for name, value in feed.items()}
        for name in init_ops:
            session.run(_look_up(session.graph, "^" + name.lstrip("^").partition(":")[0]), feed_dict)
        return session.run([_look_up(session.graph, name) for name in fetch], feed_dict)


def _look_up(graph: Any, name: str) -> Any:
    """The tensor that `name` means, or the operation if it means no tensor."""
    try:
        found = graph.as_graph_element(name.removeprefix("^"))
    except (KeyError, ValueError) as error:
        names = (operation.name for operation in graph.get_operations())
        raise InputError(f"the graph has no node or tensor {name!r}{suggest(name, names)}") from error
    means_first_output = ":" not in name and not name.startswith("^") and found.outputs
    return found.outputs[0] if means_first_output else found
