"""TensorFlow 1's Graph Transform Tool. docs/graph-transforms.md is the manual."""

import logging
from collections.abc import Iterable
from typing import Any

from grappler import protos
from grappler.errors import InputError
from grappler.graph_transforms.draft import Draft
from grappler.graph_transforms.syntax import parse
from grappler.graph_transforms.table import Step, bind
from grappler.schema.messages import convert

__all__ = ["TransformGraph"]


def TransformGraph(
    graph_def: Any, inputs: Iterable[str], outputs: Iterable[str], transforms: Iterable[str] | str
) -> Any:
    """A new GraphDef, of the given one's class, that has been through these transforms in order.

    `inputs` and `outputs` name nodes or tensors. Each of `transforms` holds one or more, such as
    "remove_nodes(op=Identity) fold_constants". Raises GrapplerError.
    """
    if getattr(getattr(graph_def, "DESCRIPTOR", None), "name", None) != "GraphDef":
        raise InputError(f"TransformGraph takes a GraphDef, not {type(graph_def).__name__}")
    steps = [bind(name, arguments) for name, arguments in parse(" ".join(_texts(transforms)))]
    draft = Draft(convert(graph_def, protos.GraphDef), _names(inputs), _names(outputs))
    _use_present_names(draft, steps)
    for step in steps:
        draft = _apply(step, draft)
    return convert(draft.graph_def, type(graph_def))


def _texts(given: Iterable[str] | str) -> list[str]:
    items = [given] if isinstance(given, str | bytes) or not isinstance(given, Iterable) else list(given)
    if others := [item for item in items if not isinstance(item, str | bytes)]:
        raise InputError(f"inputs, outputs and transforms are strings, not {type(others[0]).__name__}")
    return [item.decode(errors="replace") if isinstance(item, bytes) else item for item in items]


def _names(given: Iterable[str]) -> list[str]:
    return [name for text in _texts(given) for part in text.split(",") if (name := part.strip())]


def _use_present_names(draft: Draft, steps: list[Step]) -> None:
    """An input or output may be given by the name that a rename_node has yet to give it."""
    present = draft.nodes()
    for step in reversed(steps):
        if step.name == "rename_node" and (new := step.arguments.get("new_node_name", [""])[0]) not in present:
            draft.rename_ends(new, step.arguments.get("old_node_name", [new])[0])


def _apply(step: Step, draft: Draft) -> Draft:
    attempt = draft.copy() if step.ignores_errors else draft
    try:
        step.run(attempt)
    except InputError as error:
        if not step.ignores_errors:
            raise InputError(f"{step.name}: {error}") from error
        logging.getLogger(__name__).warning("%s is skipped: %s", step.name, error)
        return draft
    return attempt
