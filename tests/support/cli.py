"""Run the command in this process."""

import io
from contextlib import redirect_stderr, redirect_stdout
from typing import NamedTuple

from grappler.cli import main


class Finished(NamedTuple):
    status: int
    stdout: str
    stderr: str


def run_cli(*arguments):
    with redirect_stdout(io.StringIO()) as stdout, redirect_stderr(io.StringIO()) as stderr:
        try:
            main([str(argument) for argument in arguments])
        except SystemExit as exit:
            return Finished(exit.code, stdout.getvalue(), stderr.getvalue())
