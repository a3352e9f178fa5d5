from typing import Any

import click

from grappler.api.options import SPECS, Options
from grappler.cli.display import complain, print_table, say
from grappler.cli.flags import option_flags

MAX_ROWS = 40


@click.command("verify")
@click.argument("original")
@click.argument("optimized")
@click.option("--locate", is_flag=True, help="If they differ, name the first tensor at which they do.")
@option_flags(name for name in SPECS if name != "verify")
def command(original: str, optimized: str, locate: bool, **given: Any) -> None:
    """Run two models in TensorFlow, with its optimizations off, and compare their outputs.

    They may be of different formats. Repeat the options of `optimize` that made the optimized model.
    Exit status: 0 no difference was found, 1 they differ, 2 the original cannot run or was refused.

    \b
    Examples:
      grappler verify model.pb out.pb --fetch probs
      grappler verify saved_model/ frozen.pb --inputs images.npz
      grappler verify model.pb edited.pb --fetch probs --locate
    """
    from grappler.api.verifying import compare_models

    verdict = compare_models(original, optimized, Options.of(given), locate)
    print_outputs(verdict.to_json())
    if verdict.location:
        say(verdict.location)
    verdict.check()
    say(verdict.summary)


def _most_telling_first(row: dict[str, Any]) -> tuple[bool, float]:
    return row["status"] != "differs", -(row["max_relative_error"] or 0)


def print_outputs(verification: dict[str, Any]) -> None:
    """The largest error of each output, from the report's "verification". Of very many, the worst."""
    for note in verification["notes"]:
        complain("note", note)
    outputs = verification["outputs"]
    for key, noun in (("functions", "function"), ("gradients", "gradient of"), ("contents", "stored")):
        rows_of_kind = sorted(verification[key], key=_most_telling_first)
        # A Keras model saves functions for every layer. Those that agree are shown by their worst.
        agreeing = [row for row in rows_of_kind if row["status"] == "agrees"]
        if len(agreeing) > 1:
            agreeing = [agreeing[0] | {"name": f"{agreeing[0]['name']} and {len(agreeing) - 1:,} more", "detail": ""}]
        shown = [*(row for row in rows_of_kind if row["status"] != "agrees"), *agreeing]
        outputs = [*outputs, *(row | {"name": f"{noun} {row['name']}"} for row in shown)]
    if len(outputs) > MAX_ROWS:
        outputs = sorted(outputs, key=_most_telling_first)
    rows = [
        (
            output["name"],
            *(
                "" if output[key] is None else f"{output[key]:.2g}"
                for key in ("max_error", "max_relative_error", "tolerance")
            ),
            ": ".join(filter(None, (output["status"], output["detail"]))),
        )
        for output in outputs[:MAX_ROWS]
    ]
    print_table(("output", "largest error", "relative", "tolerance", "result"), rows, numeric=(1, 2, 3))
    if len(outputs) > MAX_ROWS:
        say(f"and {len(outputs) - MAX_ROWS:,} more")
