import json
import sys
from collections.abc import Iterator
from contextlib import contextmanager
from typing import TYPE_CHECKING, Any

import click

from grappler.api.options import Options
from grappler.cli.display import complain, print_table, say
from grappler.cli.flags import option_flags
from grappler.timing.figures import DEFAULT_ROUNDS, MIN_ROUNDS, UNCLEAR
from grappler.wording import format_bytes, format_shape, printable

if TYPE_CHECKING:
    from grappler.timing.race import Advance

MAX_INPUTS_NAMED = 6


@click.command("bench")
@click.argument("models", metavar="MODEL...", nargs=-1, required=True)
@click.option(
    "--rounds",
    type=click.IntRange(MIN_ROUNDS, 1000),
    default=DEFAULT_ROUNDS,
    metavar="N",
    help=f"Turns for each model; more give less noise. Default: {DEFAULT_ROUNDS}.",
)
@click.option(
    "--threads", type=click.IntRange(1, 1024), metavar="N", help="For each model. Default: one for each core."
)
@click.option("--json", "as_json", is_flag=True, help="Print all of it, as JSON.")
@option_flags(["inputs", "shape", "bind", "signature", "fetch", "feed", "tags", "checkpoint", "allow_side_effects"])
def command(models: tuple[str, ...], rounds: int, threads: int | None, as_json: bool, **given: Any) -> None:
    """Time models side by side in TensorFlow: the first answer, a call's latency, and peak memory.

    Each runs in a process of its own, in turns, with TensorFlow's own optimizer on. They may be of different formats.
    The first is the one that the others are measured against.

    \b
    Examples:
      grappler bench saved_model/ faster/
      grappler bench saved_model/ frozen.pb --shape tokens=8,128 --threads 1
      grappler bench model.pb out.pb --fetch probs --inputs images.npz --json
    """
    from grappler.api.benching import bench

    with _progress_bar() as advance:
        found = bench(models, Options.of(given), rounds, threads, advance)
    for note in found["notes"]:
        complain("note", note)
    if as_json:
        click.echo(json.dumps(found, indent=1))
        return
    headers = ("model", "first answer", "memory", "latency", "CPU", "speed-up")[: 5 + (len(models) > 1)]
    print_table(headers, [_row(model)[: len(headers)] for model in found["models"]], numeric=(1, 2, 3, 4))
    say()
    for inputs in dict.fromkeys(_inputs(model["inputs"]) for model in found["models"]):
        say(f"Inputs: {inputs}.")
    say(f"{found['runtime']}, {rounds} rounds. {found['noise']}")


def print_tuning(tuning: dict[str, Any]) -> None:
    """From the report's "tuning"."""

    def row(entry: dict[str, Any]) -> tuple[str, ...]:
        times = (entry["first_answer_seconds"], entry["latency_seconds"])
        if entry["detail"] or entry["speed_up"] is None:
            result = ": ".join(filter(None, (entry["outcome"], entry["detail"])))
        else:
            result = f"{format_speed_up(entry['speed_up'], entry['outcome'])} against {entry['against']}"
        return entry["name"], *("" if seconds is None else format_seconds(seconds) for seconds in times), result

    print_table(("candidate", "first answer", "latency", "speed-up"), map(row, tuning["candidates"]), numeric=(1, 2))
    say(f"chose {tuning['chosen']}, for the inputs {_inputs(tuning['inputs'])}")


def _row(model: dict[str, Any]) -> tuple[str, ...]:
    return (
        model["model"],
        format_seconds(model["first_answer_seconds"]),
        format_bytes(model["peak_bytes"]),
        format_seconds(model["latency_seconds"]["median"]),
        format_seconds(model["cpu_seconds"]),
        "" if (speed_up := model["speed_up"]) is None else format_speed_up(speed_up, speed_up["verdict"]),
    )


def format_seconds(seconds: float) -> str:
    return f"{seconds:.2f} s" if seconds >= 0.9995 else f"{1000 * seconds:#.3g}".rstrip(".") + " ms"


def format_speed_up(speed_up: dict[str, Any], verdict: str) -> str:
    """A figure that may be all noise is not shown."""
    figure = UNCLEAR if verdict == UNCLEAR else f"{speed_up['median']:.2f}x"
    return f"{figure} ({speed_up['low']:.2f} to {speed_up['high']:.2f})"


def _inputs(inputs: dict[str, dict[str, Any]]) -> str:
    named = [f"{name} {value['dtype']} {format_shape(value['shape'])}" for name, value in inputs.items()]
    rest = f" and {len(named) - MAX_INPUTS_NAMED:,} more" if len(named) > MAX_INPUTS_NAMED else ""
    return ", ".join(named[:MAX_INPUTS_NAMED]) + rest or "none"


@contextmanager
def _progress_bar() -> Iterator["Advance"]:
    """On a terminal only, and gone afterwards. It is drawn between turns, so that it takes no time from a model."""
    from rich.console import Console
    from rich.progress import BarColumn, Progress, TaskProgressColumn, TextColumn

    columns = (BarColumn(), TaskProgressColumn(), TextColumn("{task.description}", markup=False))
    is_hidden = not sys.stderr.isatty()
    with Progress(*columns, console=Console(stderr=True), auto_refresh=False, transient=True, disable=is_hidden) as bar:
        task = bar.add_task("", total=1)
        yield lambda message, share: bar.update(task, description=printable(message), completed=share, refresh=True)
