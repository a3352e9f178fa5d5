from pathlib import Path
from typing import Any

import click

from grappler.api.explanation import Explanation, Step, explain
from grappler.api.options import SPECS, Options
from grappler.cli.display import say
from grappler.cli.flags import option_flags
from grappler.formats.writing import output_format

MAX_STEPS_SHOWN = 12


@click.command("explain")
@click.argument("model")
@click.argument("node")
@click.option("-o", "--output", type=Path, metavar="OUT", help="As for optimize: its format decides what stays.")
@option_flags(name for name in SPECS if name != "verify")
def command(model: str, node: str, output: Path | None, **given: Any) -> None:
    """Say why NODE is still there after `optimize` with these options, or where it went.

    For a node in a function's body, write NODE@FUNCTION.

    \b
    Examples:
      grappler explain model.pb conv1/weights/read --fetch probs
      grappler explain saved_model/ StatefulPartitionedCall
    """
    if output is not None:
        given["format"] = output_format(output, given["format"])
    explanation = explain(model, node, Options.of(given))
    say(_headline(explanation))
    for event in explanation.events:
        say(f"  {event.pass_name}: it {event.text}" + (f"; its consumers read {event.heir}" if event.heir else ""))
    if explanation.stand_in:
        say(f"In its place stands {explanation.stand_in}.")
    if len(path := explanation.path) == 1:
        say(f"It is {explanation.root_role}.")
    elif path:
        say(f"It is needed by {path[-1].name}, which is {explanation.root_role}:")
        for line in _path_lines(path):
            say(f"  {line}")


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
