import json
from typing import Any

import click

from grappler.api.inspection import inspect
from grappler.api.outline import LEARNING_PHASE, PIPELINE, TOWER
from grappler.cli.display import complain, print_advice, print_columns, print_table, say
from grappler.cli.flags import option_flags
from grappler.reports.data import cost_rows
from grappler.wording import format_bytes, format_shape

MAX_ROWS = 30


@click.command("inspect")
@click.argument("model")
@click.option("--json", "as_json", is_flag=True, help="Print all of it, as JSON.")
@click.option("--nodes", is_flag=True, help="List each node's op, dtype, shape, parameters and FLOPs.")
@click.option("--match", metavar="GLOB", help="List only the nodes whose name matches, such as '*/conv*'.")
@option_flags(["tags", "shape"])
def command(model: str, as_json: bool, **given: Any) -> None:
    """Show a model's format, signatures, inputs, likely outputs, ops, weights and costs, and a command for it.

    \b
    Examples:
      grappler inspect model.pb
      grappler inspect saved_model/ --json
      grappler inspect model.pb --nodes --match 'block1/*' --shape input=1,224,224,3
    """
    summary = inspect(model, **given)
    for note in summary["notes"]:
        complain("note", note)
    if as_json:
        click.echo(json.dumps(summary, indent=1))
        return
    say(f"{summary['path']}: {summary['format']}, {format_bytes(summary['bytes'])}")
    for meta_graph in [summary, *summary["other_meta_graphs"]]:
        _print_meta_graph(meta_graph)
    if suggestion := summary["suggestion"]:
        say()
        print_advice("to make it a model for inference", suggestion["command"], suggestion["remarks"])


def _print_meta_graph(summary: dict[str, Any]) -> None:
    if summary["tags"]:
        say(f"tags: {', '.join(summary['tags'])}")
    functions = summary["functions"]
    say(f"nodes: {summary['nodes']:,}, of which {sum(functions.values()):,} in {len(functions):,} functions")
    constants, variables = format_bytes(summary["constant_bytes"]), format_bytes(summary["variable_bytes"])
    say(f"weights: {constants} in constants, {variables} in variables")
    for label, figure, remark in cost_rows(summary["costs"]):
        say(f"{label}: {figure} ({remark})" if remark else f"{label}: {figure}")
    if "node_list" in summary:
        if not summary["node_list"]:
            return
        say()
        headers = "name", "op", "dtype", "shape", "parameters", "FLOPs"
        print_columns(headers, map(_node_cells, summary["node_list"]), numeric=(4, 5))
        return
    say(f"likely inputs: {', '.join(map(_describe_input, summary['likely_inputs'])) or 'none'}")
    say(f"likely outputs: {', '.join(summary['likely_outputs']) or 'none'}")
    signature_rows = [
        (signature, side.removesuffix("s"), key, *_tensor_cells(tensor))
        for signature, sides in summary["signatures"].items()
        for side, tensors in sides.items()
        for key, tensor in tensors.items()
    ]
    _print_section(("signature", "side", "key", "tensor", "dtype", "shape"), signature_rows)
    _print_section(("input", "dtype", "shape"), [_tensor_cells(tensor) for tensor in summary["inputs"]])
    _print_section(("op", "nodes"), list(summary["ops"].items()))
    _print_section(("function", "nodes"), sorted(summary["functions"].items(), key=lambda row: -row[1]))


def _describe_input(entry: dict[str, Any]) -> str:
    remarks = {
        PIPELINE: " (of an input pipeline: cut here)",
        TOWER: " (one tower's share of the batch: cut here)",
        LEARNING_PHASE: " (learning phase)",
    }
    return f"{entry['name']}{remarks.get(entry['role'], '')}"


def _node_cells(node: dict[str, Any]) -> tuple[str, ...]:
    counts = ("?" if count is None else f"{count:,}" for count in (node["parameters"], node["flops"]))
    result = (node["dtype"], format_shape(node["shape"])) if node["dtype"] else ("-", "-")
    return node["name"], node["op"], *result, *counts


def _tensor_cells(tensor: dict[str, Any]) -> tuple[str, str, str]:
    return tensor["name"], tensor["dtype"], format_shape(tensor["shape"])


def _print_section(headers: tuple[str, ...], rows: list[Any]) -> None:
    if rows:
        say()
        print_table(
            headers, rows[:MAX_ROWS], numeric=[index for index, header in enumerate(headers) if header == "nodes"]
        )
    if len(rows) > MAX_ROWS:
        say(f"and {len(rows) - MAX_ROWS:,} more; see --json")
