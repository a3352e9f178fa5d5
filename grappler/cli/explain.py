from typing import Any

import click

from grappler.api.explaining import describe
from grappler.api.explanation import follow_node
from grappler.api.options import SPECS, Options
from grappler.cli.display import say
from grappler.cli.flags import option_flags
from grappler.formats.targets import Target


@click.command("explain")
@click.argument("model")
@click.argument("node")
@click.option("-o", "--output", metavar="OUT", help="As for optimize: its format decides what stays.")
@option_flags(name for name in SPECS if name != "verify")
def command(model: str, node: str, output: str | None, **given: Any) -> None:
    """Say why NODE is still there after `optimize` with these options, or where it went.

    For a node in a function's body, write NODE@FUNCTION.

    \b
    Examples:
      grappler explain model.pb conv1/weights/read --fetch probs
      grappler explain saved_model/ StatefulPartitionedCall
    """
    if output is not None:
        given["format"] = Target.of(output, given["format"]).format
    for line in describe(follow_node(model, node, Options.of(given))):
        say(line)
