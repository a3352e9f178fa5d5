import sys
from collections.abc import Iterator
from contextlib import contextmanager, redirect_stdout
from pathlib import Path
from typing import Any

import click

from grappler.api.optimization import run
from grappler.api.options import Options
from grappler.api.result import brief_report, save_as, set_destination
from grappler.cli import EXIT_BAD_INPUT
from grappler.cli.display import complain, print_advice, print_table, progress_line, say
from grappler.cli.flags import option_flags
from grappler.cli.verify import print_outputs
from grappler.errors import InputError
from grappler.formats import atomic
from grappler.formats.paths import GivenPath, Place, place_of, real_path
from grappler.formats.targets import Target
from grappler.reports.conversion import OBSTACLE_HEADERS, conversion_heading, obstacle_rows
from grappler.reports.data import comparison_rows
from grappler.reports.writing import write_report

MAX_OP_ROWS = 25


@click.command("optimize")
@click.argument("model")
@click.option(
    "-o",
    "--output",
    required=True,
    metavar="OUT",
    help=".pb, .pbtxt, .meta, a SavedModel folder, or - for standard output. It may be a URL.",
)
@click.option("--force", is_flag=True, help="Replace an existing model.")
@option_flags()
@click.option("--report", "report_to", metavar="FILE", help="Write a report: .json or .html.")
def command(model: str, output: str, force: bool, report_to: str | None, **given: Any) -> None:
    """Optimize a GraphDef, MetaGraphDef or SavedModel.

    MODEL may be a training folder, a .tar.gz, .zip or .gz archive, a URL, or - for standard input.
    Names may be repeated or comma-separated, and are NODE or NODE:PORT.

    \b
    Examples:
      grappler optimize model.pb -o out.pb --fetch probs
      grappler optimize saved_model/ -o smaller/ --signature serving_default
      grappler optimize saved_model/ -o model.pb --freeze --shape input=1,224,224,3
      grappler optimize model.ckpt.meta -o model.pb --freeze --fetch logits --bind is_training=false
    """
    target = Target.of(output, given["format"])
    options = Options.of(given | {"format": target.format})
    target.check(force)
    report_path = None if report_to is None else _report_path(report_to, [model, output, given["config"]])
    with _advising(model, output, given | {"force": force, "report": report_to}):
        with progress_line() as progress:
            result = run(model, options, progress)
            set_destination(result, None if target.is_stream else target.path)
            # Before saving, which may replace the input.
            report = result.report if report_path else brief_report(result)
        save_as(result, output, given["format"], force)
    if report_path is not None:
        atomic.discard_leftovers(report_path)
        write_report(report, report_path)
    with redirect_stdout(sys.stderr if target.path is None else sys.stdout):
        _print_report(report)
        say(f"wrote {'to ' * target.is_stream}{target.label}")
        if report["conversion"] is not None:
            _print_conversion(report["conversion"])


@contextmanager
def _advising(model: str, output: str, given: dict[str, Any]) -> Iterator[None]:
    """Ends a refusal with a command that works, if there is one."""
    try:
        yield
    except InputError as error:
        from grappler.api.advice import Command, advise_after_refusal

        complain("error", str(error))
        refused = Command(model, output, {name: value for name, value in given.items() if value})
        with progress_line() as progress:
            progress("looking for a command that works")
            advice = advise_after_refusal(refused)
        if advice is not None:
            with redirect_stdout(sys.stderr):
                print_advice("try", advice.command, advice.remarks)
        raise click.exceptions.Exit(EXIT_BAD_INPUT) from None


def _print_report(report: dict[str, Any]) -> None:
    for note in report["notes"]:
        complain("note", note)
    print_table(("op", "before", "after"), comparison_rows(report, MAX_OP_ROWS), numeric=(1, 2), totals=2)
    if (tuning := report["tuning"]) is not None and tuning["candidates"]:
        from grappler.cli.bench import print_tuning

        say()
        print_tuning(tuning)
    if (verification := report["verification"]) is not None:
        say()
        print_outputs(verification)
        say(verification["summary"])
        if verification["runtime"] is not None:
            say(verification["runtime"]["summary"])


def _print_conversion(conversion: dict[str, Any]) -> None:
    say()
    if conversion["obstacles"]:
        say(f"{conversion_heading(conversion)}:")
        print_table(OBSTACLE_HEADERS, obstacle_rows(conversion))
    else:
        print_advice(conversion_heading(conversion), conversion["command"], ())


def _report_path(given: str, others: list[GivenPath | None]) -> Place:
    path = place_of(given)
    if path.suffix.lower() not in (".json", ".html"):
        raise InputError(f"the report {path} must end in .json or .html")
    if path.is_dir() or real_path(path) in [real_path(place_of(other)) for other in others if other]:
        raise InputError(f"the report {path} would replace a folder, a model or a config")
    if not isinstance(path, Path):
        path.check_writable()
    elif not next(parent for parent in real_path(path).parents if parent.exists()).is_dir():
        raise InputError(f"cannot write {path}: Not a directory")
    return path
