from pathlib import Path
from typing import Any

import click

from grappler.api.optimization import run
from grappler.api.options import Options
from grappler.cli.display import complain, print_table, progress_line, say
from grappler.cli.flags import option_flags
from grappler.cli.verify import print_outputs
from grappler.errors import InputError
from grappler.formats import writing
from grappler.formats.model import Container
from grappler.reports.data import comparison_rows
from grappler.reports.writing import write_report

MAX_OP_ROWS = 25


@click.command("optimize")
@click.argument("model")
@click.option(
    "-o", "--output", required=True, type=Path, metavar="OUT", help=".pb, .pbtxt, .meta, or a SavedModel folder."
)
@click.option("--force", is_flag=True, help="Replace an existing model.")
@option_flags()
@click.option("--report", "report_path", type=Path, metavar="FILE", help="Write a report: .json or .html.")
def command(model: str, output: Path, force: bool, report_path: Path | None, **given: Any) -> None:
    """Optimize a GraphDef, MetaGraphDef or SavedModel.

    Names may be repeated or comma-separated, and are NODE or NODE:PORT.

    \b
    Examples:
      grappler optimize model.pb -o out.pb --fetch probs
      grappler optimize saved_model/ -o smaller/ --signature serving_default
      grappler optimize saved_model/ -o model.pb --freeze --shape input=1,224,224,3
      grappler optimize model.ckpt.meta -o model.pb --freeze --fetch logits --bind is_training=false
    """
    format = writing.output_format(output, given["format"])
    options = Options.of(given | {"format": format} if format.container is Container.GRAPH_DEF else given)
    writing.check_target(output, format, force)
    if report_path is not None:
        _check_report_path(report_path, Path(model), output)
    with progress_line() as progress:
        result = run(model, options, progress)
        report = result.report  # before saving, which may replace the input
        result.save(output, force=force)
    if report_path is not None:
        write_report(report, report_path)
    for note in report["notes"]:
        complain("note", note)
    print_table(("op", "before", "after"), comparison_rows(report, MAX_OP_ROWS), numeric=(1, 2), totals=2)
    if (verification := report["verification"]) is not None:
        say()
        print_outputs(verification)
        say(verification["summary"])
    say(f"wrote {output}")


def _check_report_path(path: Path, model: Path, output: Path) -> None:
    if path.suffix.lower() not in (".json", ".html"):
        raise InputError(f"the report {path} must end in .json or .html")
    if path.is_dir() or path.resolve() in (model.resolve(), output.resolve()):
        raise InputError(f"the report {path} would replace a folder or a model")
    if not next(parent for parent in path.resolve().parents if parent.exists()).is_dir():
        raise InputError(f"cannot write {path}: Not a directory")
