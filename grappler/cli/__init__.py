"""The `grappler` command."""

import importlib
import os
import sys
import traceback
from collections.abc import Sequence
from typing import NoReturn

import click

from grappler._version import __version__
from grappler.cli.display import complain
from grappler.errors import InputError, MismatchError
from grappler.formats.copies import sharing
from grappler.formats.termination import bounded_grace, unwinding_on_termination
from grappler.graph.names import suggest

EXIT_DIFFERENT, EXIT_BAD_INPUT, EXIT_BUG, EXIT_INTERRUPTED = 1, 2, 3, 130


class _Commands(click.Group):
    """Each is the `command` of a module of this package, imported when it is asked for."""

    def list_commands(self, ctx: click.Context) -> list[str]:
        return ["optimize", "inspect", "explain", "diff", "verify", "bench", "batch"]

    def get_command(self, ctx: click.Context, cmd_name: str) -> click.Command | None:
        if cmd_name in (names := self.list_commands(ctx)):
            return importlib.import_module(f"{__name__}.{cmd_name}").command
        if not ctx.resilient_parsing and (hint := suggest(cmd_name, names)):
            ctx.fail(f"No such command {cmd_name!r}{hint}")
        return None


@click.group(cls=_Commands, context_settings={"help_option_names": ["-h", "--help"], "max_content_width": 110})
@click.version_option(__version__, prog_name="grappler", message="%(prog)s %(version)s")
def grappler() -> None:
    """Prune, inline, fold and freeze TensorFlow graphs, without TensorFlow.

    \b
    Examples:
      grappler inspect model.pb
      grappler optimize model.pb -o out.pb --fetch probs
      grappler optimize saved_model/ -o model.pb --freeze

    Exit status: 0 done, 1 the models differ or a batch had failures, 2 bad input or usage, 3 a bug of ours.
    """


def main(arguments: Sequence[str] | None = None) -> NoReturn:
    with bounded_grace(), unwinding_on_termination(), sharing():
        sys.exit(_run(arguments))


def _run(arguments: Sequence[str] | None) -> int:
    try:
        return grappler.main(arguments, "grappler", standalone_mode=False) or 0
    except click.ClickException as error:
        error.show()
        return EXIT_BAD_INPUT
    except click.Abort:
        return EXIT_INTERRUPTED
    except BrokenPipeError:  # the reader has seen enough
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
        return 0
    except MismatchError as error:
        complain("error", str(error))
        return EXIT_DIFFERENT
    except (InputError, OSError) as error:
        complain("error", str(error))
        return EXIT_BAD_INPUT
    except MemoryError:
        complain("error", "there is not enough memory for this model")
        return EXIT_BAD_INPUT
    except Exception:
        for line in traceback.format_exc().splitlines():
            complain("bug", line)
        return EXIT_BUG
