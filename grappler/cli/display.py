"""Terminal output. Names come from models, so no text is ever read as markup or control codes."""

import sys
from collections.abc import Container, Iterable, Iterator, Sequence
from contextlib import contextmanager
from typing import TYPE_CHECKING, Any

import click

from grappler.wording import printable

if TYPE_CHECKING:
    from grappler.rewrite.trace import Progress

PIPED_WIDTH = 10_000  # so that no cell wraps
MAX_PADDED_WIDTH = 80


def say(text: str = "") -> None:
    click.echo(
        printable(text)
        .encode(sys.stdout.encoding or "ascii", "backslashreplace")
        .decode(sys.stdout.encoding or "ascii")
    )


def complain(level: str, text: str) -> None:
    click.echo(f"{level}: {printable(text)}", err=True)


def print_advice(heading: str, command: str, remarks: Sequence[str]) -> None:
    """The command comes last and on a line of its own, to be copied whole."""
    say(f"{heading} ({'; '.join(remarks)}):" if remarks else f"{heading}:")
    say(f"  {command}")


def print_columns(headers: Sequence[str], rows: Iterable[Sequence[str]], numeric: Container[int] = ()) -> None:
    """A plain table that never wraps a line, and is quick with any number of them."""
    lines = [headers, *([printable(cell) for cell in row] for row in rows)]
    widths = [min(max(map(len, column)), MAX_PADDED_WIDTH) for column in zip(*lines, strict=True)]
    for line in lines:
        cells = (c.rjust(w) if i in numeric else c.ljust(w) for i, (c, w) in enumerate(zip(line, widths, strict=True)))
        say("  ".join(cells).rstrip())


def print_table(
    headers: Sequence[str], rows: Iterable[Sequence[Any]], numeric: Iterable[int] = (), totals: int = 0
) -> None:
    """`numeric` columns are right-aligned. The last `totals` rows are set apart."""
    from rich import box
    from rich.console import Console
    from rich.table import Table
    from rich.text import Text

    is_terminal = sys.stdout.isatty()
    table = Table(box=box.SIMPLE_HEAD if is_terminal else None, show_edge=False, pad_edge=False)
    for index, header in enumerate(headers):
        table.add_column(header, justify="right" if index in numeric else "left", overflow="fold")
    rows = list(rows)
    for index, row in enumerate(rows):
        cells = (Text(printable(f"{cell:,}" if isinstance(cell, int) else str(cell))) for cell in row)
        table.add_row(*cells, style="bold" if index >= len(rows) - totals else None)
    console = Console() if is_terminal else Console(width=PIPED_WIDTH, color_system=None)
    with console.capture() as capture:
        console.print(table)
    for line in capture.get().splitlines():
        click.echo(line) if is_terminal else say(line.rstrip())


@contextmanager
def progress_line() -> Iterator["Progress"]:
    """A spinner with the latest message, on a terminal only, and gone afterwards."""
    if not sys.stderr.isatty():
        yield lambda _: None
        return
    from rich.console import Console
    from rich.text import Text

    with Console(stderr=True).status("reading") as status:
        yield lambda message: status.update(Text(printable(message)))
