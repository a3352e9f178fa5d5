import sys
from collections import Counter
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import Any

import click

from grappler.batch.driver import run_batch
from grappler.batch.limits import Limits
from grappler.batch.planning import INDEX_FILE, SUMMARY_FILE, plan_batch
from grappler.batch.task import COUNTS, Record
from grappler.cli import EXIT_DIFFERENT
from grappler.cli.display import complain, print_table, say
from grappler.cli.flags import option_flags
from grappler.formats.paths import place_of
from grappler.wording import format_bytes


@click.command("batch")
@click.argument("models", metavar="MODEL_OR_FOLDER...", nargs=-1, required=True)
@click.option("--out-dir", required=True, metavar="DIR", help="Where the inputs' paths are mirrored. It may be a URL.")
@click.option("-j", "--jobs", type=int, metavar="N", help="Models at a time. Default: one for each core.")
@click.option("--memory", metavar="SIZE", help="The budget of the models that run at a time, such as 4G.")
@click.option("--timeout", type=float, metavar="SECONDS", help="Stop and fail a model that takes longer.")
@click.option("--scheduler", metavar="ADDRESS", help="Run on this Dask cluster, which must see the same paths or URLs.")
@click.option("--force", is_flag=True, help="Redo what is done, and replace models that no batch wrote.")
@option_flags()
@click.option("--report", metavar="FILE", help="Write a report of the whole batch: .json or .html.")
def command(
    models: tuple[str, ...],
    out_dir: str,
    jobs: int | None,
    memory: str | None,
    timeout: float | None,
    scheduler: str | None,
    force: bool,
    report: str | None,
    **given: Any,
) -> int:
    """Optimize many models: those named, those in folders and archives, and those of .jsonl manifests.

    Without --format, each model keeps its own. A model that fails does not stop the others. A rerun skips what is done.

    \b
    Examples:
      grappler batch zoo/ --out-dir optimized/ --jobs 4 --timeout 600
      grappler batch models.jsonl --out-dir optimized/ --scheduler tcp://127.0.0.1:8786

    \b
    A line of a manifest:
      {"input": "mnist.pb", "fetch": ["probs"]}
    """
    limits = Limits.of(jobs, memory, timeout)
    batch = plan_batch(models, out_dir, given, force, report)
    with _progress_bar(len(batch.tasks)) as progress:
        records = run_batch(batch, limits, scheduler, progress)
    _print_records(records)
    counts = Counter(record["status"] for record in records)
    tally = ", ".join(f"{counts[status]:,} {status}" for status in ("ok", "skipped", "failed"))
    say(f"{tally}; see {place_of(out_dir) / INDEX_FILE} and {SUMMARY_FILE} beside it")
    return EXIT_DIFFERENT if counts["failed"] else 0


@contextmanager
def _progress_bar(n_models: int) -> Iterator[Callable[[Record], None] | None]:
    """On a terminal only, and gone afterwards."""
    if not sys.stderr.isatty():
        yield None
        return
    from rich.console import Console
    from rich.progress import BarColumn, MofNCompleteColumn, Progress, TimeElapsedColumn

    counts: Counter[str] = Counter()
    columns = (BarColumn(), MofNCompleteColumn(), TimeElapsedColumn(), "{task.description}")
    with Progress(*columns, console=Console(stderr=True), transient=True) as display:
        bar = display.add_task("", total=n_models)

        def advance(record: Record) -> None:
            counts[record["status"]] += 1
            display.update(bar, advance=1, description=", ".join(f"{n:,} {status}" for status, n in counts.items()))

        yield advance


def _print_records(records: list[Record]) -> None:
    total = {key: sum(record[key] or 0 for record in records) for key in (*COUNTS, "seconds")}
    rows = [_row(record) for record in (*records, {"input": "total", "status": "", **total})]
    print_table(("model", "status", "nodes", "bytes", "seconds"), rows, numeric=(2, 3, 4), totals=1)
    for record in records:
        if record["error"]:
            complain("failed", f"{record['input']}: {record['error']}")
        if record["obstacles"]:
            complain("note", f"{record['input']}: {record['obstacles']}")


def _row(record: Record) -> tuple[str, ...]:
    nodes = n_bytes = ""
    if record["status"] != "failed":
        nodes = f"{record['nodes_before']:,} -> {record['nodes_after']:,}"
        n_bytes = f"{format_bytes(record['total_bytes_before'])} -> {format_bytes(record['total_bytes_after'])}"
    return record["input"], record["status"], nodes, n_bytes, f"{record['seconds']:.2f}"
