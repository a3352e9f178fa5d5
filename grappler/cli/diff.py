import json
from collections import Counter
from collections.abc import Sequence
from typing import Any

import click

from grappler.api.diffing import diff
from grappler.api.options import Options
from grappler.cli.display import complain, print_table, say
from grappler.cli.flags import option_flags
from grappler.wording import format_bytes, format_shape

MAX_ROWS = 30

_STATUSES = {"only_in_a": "only in A", "only_in_b": "only in B", "unknown": "value not known"}


@click.command("diff")
@click.argument("a")
@click.argument("b")
@click.option("--json", "as_json", is_flag=True, help="Print all of it, as JSON.")
@option_flags(["tags", "checkpoint"])
def command(a: str, b: str, as_json: bool, **given: Any) -> None:
    """Show the inputs, outputs, ops and weights of two models side by side.

    They may be of different formats. Nothing is run: `verify` tells whether their answers agree.

    \b
    Examples:
      grappler diff saved_model/ frozen.pb
      grappler diff model.ckpt-1000.meta model.ckpt-2000.meta --json
    """
    found = diff(a, b, Options.of(given))
    for note in found["notes"]:
        complain("note", note)
    if as_json:
        click.echo(json.dumps(found, indent=1))
        return
    print_table(("", "A", "B"), list(zip(_SUMMARY_ROWS, _summary(found["a"]), _summary(found["b"]), strict=True)))
    for side in ("inputs", "outputs"):
        rows = [(row["name"], _tensor(row["a"]), _tensor(row["b"]), _status(row)) for row in found[side]]
        _print_rows((side.removesuffix("s"), "A", "B", "result"), rows)
    _print_ops(found["ops"])
    _print_weights(found["weights"])


_SUMMARY_ROWS = ("path", "format", "nodes", "functions", "constants", "variables")


def _summary(model: dict[str, Any]) -> tuple[Any, ...]:
    sizes = format_bytes(model["constant_bytes"]), format_bytes(model["variable_bytes"])
    return model["path"], model["format"], model["nodes"], model["functions"], *sizes


def _tensor(tensor: dict[str, Any] | None) -> str:
    return "" if tensor is None else f"{tensor['tensor']} {tensor['dtype'] or '?'} {format_shape(tensor['shape'])}"


def _status(row: dict[str, Any]) -> str:
    return _STATUSES.get(row["status"], row["status"])


def _print_ops(ops: list[dict[str, Any]]) -> None:
    rows = [(row["op"], row["a"], row["b"], f"{row['b'] - row['a']:+,}") for row in ops if row["a"] != row["b"]]
    _print_rows(("op", "A", "B", "change"), rows, numeric=(1, 2, 3))
    say()
    say(f"ops: {len(ops) - len(rows):,} of {len(ops):,} are equally frequent in both")


def _print_weights(weights: list[dict[str, Any]]) -> None:
    rows = [(_weight(row["a"]), _weight(row["b"]), _outcome(row)) for row in weights]
    _print_rows(("weight of A", "weight of B", "result"), rows)
    counts = Counter(map(_status, weights))
    say()
    say(f"weights: {', '.join(f'{count:,} {status}' for status, count in counts.items()) or 'none'}")


def _weight(weight: dict[str, Any] | None) -> str:
    if weight is None:
        return ""
    return f"{weight['name']} ({weight['kind']}, {weight['dtype']} {format_shape(weight['shape'])})"


def _outcome(row: dict[str, Any]) -> str:
    words = [_status(row)]
    if row["relative_change"] is not None:
        words.append(
            f"by {row['relative_change']:,.0%}"
            if row["relative_change"] >= 1
            else f"by {100 * row['relative_change']:.3g}%"
        )
    if row["max_change"] is not None:
        words.append(f"(at most {row['max_change']:.3g})")
    return " ".join(words)


def _print_rows(headers: Sequence[str], rows: Sequence[Sequence[Any]], numeric: Sequence[int] = ()) -> None:
    if rows:
        say()
        print_table(headers, rows[:MAX_ROWS], numeric)
    if len(rows) > MAX_ROWS:
        say(f"and {len(rows) - MAX_ROWS:,} more; see --json")
