"""`explain`: what became of a node, in words."""

from collections.abc import Iterator
from typing import Any

from grappler.api.explanation import Explanation, Step, follow_node
from grappler.api.options import Options
from grappler.wording import printable

MAX_STEPS_SHOWN = 12


def explain(model: Any, node: str, **options: Any) -> str:
    """Why the node is still there after `optimize` with these options, or where it went, as the command says it.

    For a node in a function's body, write "node@function".
    """
    return "\n".join(map(printable, describe(follow_node(model, node, Options.of(options)))))


def describe(explanation: Explanation) -> Iterator[str]:
    yield _headline(explanation)
    for event in explanation.events:
        yield f"  {event.pass_name}: it {event.text}" + (f"; its consumers read {event.heir}" if event.heir else "")
    if explanation.stand_in:
        yield f"In its place stands {explanation.stand_in}."
    if len(path := explanation.path) == 1:
        yield f"It is {explanation.root_role}."
    elif path:
        yield f"It is needed by {path[-1].name}, which is {explanation.root_role}:"
        yield from (f"  {line}" for line in _path_lines(path))


def _headline(explanation: Explanation) -> str:
    before, after = explanation.op_before, explanation.op_after
    subject = f"{explanation.name} ({before or after})" + (
        f" in {explanation.function}" if explanation.function else ""
    )
    if after is None:
        return f"{subject} was removed."
    if before is None:
        return f"{subject} was added by the optimization."
    return f"{subject} is kept." if before == after else f"{subject} is kept, and is now a {after}."


def _path_lines(path: list[Step]) -> list[str]:
    lines = [f"-> {step.name} ({step.op})" + ", by a control dependency" * step.by_control for step in path]
    lines[0] = lines[0].replace("->", "  ", 1)
    half = MAX_STEPS_SHOWN // 2
    if len(lines) > MAX_STEPS_SHOWN + 1:
        lines[half:-half] = [f"   ... {len(lines) - MAX_STEPS_SHOWN:,} more"]
    return lines
