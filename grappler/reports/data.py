"""What an optimization did, as plain data. docs/reference.md describes each field."""

from functools import reduce
from operator import add
from typing import Any

from grappler._version import __version__
from grappler.program.program import Program
from grappler.program.survey import list_constants
from grappler.reports.sizes import bytes_beside_graphs
from grappler.rewrite.context import Context
from grappler.wording import format_bytes

FORMAT_VERSION = 1
N_LARGEST_CONSTANTS = 10


def make_report(programs: list[Program], contexts: list[Context], n_bytes_after: int, seconds: float) -> dict[str, Any]:
    from grappler.passes.function import list_remaining_calls

    ops_before = reduce(add, [program.module.count_ops_read() for program in programs])
    ops_after = reduce(add, [program.module.count_ops() for program in programs])
    constants = [constant for program in programs for constant in list_constants(program.module, N_LARGEST_CONSTANTS)]
    model = programs[0].file
    if unfetched := next((program for program in programs if not program.has_fetches), None):
        from grappler.program.guesses import hint_at_outputs

        hint = hint_at_outputs(unfetched.module.graph_read, unfetched.module.library)
        model.notes.append(f"no output is known, so every node stays fetchable{hint}")
    n_bytes_before = sum(len(chunk) for program in programs for chunk in program.source.chunks)
    beside_before, beside_after = bytes_beside_graphs(programs)
    return {
        "version": FORMAT_VERSION,
        "grappler_version": __version__,
        "input": None if model.path is None else model.label,
        "nodes_before": ops_before.total(),
        "nodes_after": ops_after.total(),
        "bytes_before": n_bytes_before,
        "bytes_after": n_bytes_after,
        "total_bytes_before": n_bytes_before + beside_before,
        "total_bytes_after": n_bytes_after + beside_after,
        "seconds": seconds,
        "passes": [run for context in contexts for run in _runs(context)],
        "inputs": {key: tensor for program in reversed(programs) for key, tensor in program.inputs.items()},
        "outputs": {key: tensor for program in reversed(programs) for key, tensor in program.outputs.items()},
        "ops_before": dict(ops_before.most_common()),
        "ops_after": dict(ops_after.most_common()),
        "largest_constants": sorted(constants, key=lambda constant: -constant["bytes"])[:N_LARGEST_CONSTANTS],
        "weights": [w._asdict() | {"shape": list(w.shape)} for program in programs for w in program.weights],
        "calls_not_inlined": [call for context in contexts for call in list_remaining_calls(context)],
        "notes": model.notes,
    }


def report_costs(program: Program, context: Context) -> dict[str, Any] | None:
    """Those of the result. None where the shape analysis would tell little, or take longer than the run did."""
    from grappler.ops.costs import PRODUCTS

    module = program.module
    only_prunes = all(run.name == "pruning" for run in context.trace.runs)
    if only_prunes or PRODUCTS.isdisjoint(module.count_ops()):
        return None
    from grappler.program.costs import summarize_costs
    from grappler.program.resources import find_nodes

    program.file.check_unchanged()
    return summarize_costs(module, find_nodes(module.top.graph, program.outputs.values()))


def cost_rows(costs: dict[str, Any]) -> list[tuple[str, str, str]]:
    """(label, figure, remark)"""
    remarks = ["for a batch of 1"] if costs["assumes_batch_of_one"] else []
    of_flops = [*remarks, "each loop's body once"] if costs["has_loops"] else [*remarks]
    if n_unknown := costs["nodes_of_unknown_cost"]:
        of_flops.append(f"without {n_unknown:,} {'node' if n_unknown == 1 else 'nodes'} of unknown cost")
        remarks.append("without tensors of unknown shape")
    return [
        ("parameters", f"{costs['parameters']:,}", ""),
        ("FLOPs", f"{'at least ' if n_unknown else ''}{format_large(costs['flops'])}", ", ".join(of_flops)),
        ("peak activations", format_bytes(costs["peak_activation_bytes"]), ", ".join(["an estimate", *remarks])),
    ]


def format_large(number: float) -> str:
    for unit in ("", " k", " M", " G"):
        if number < 999.5:
            return f"{number:.3g}{unit}"
        number /= 1000
    return f"{number:,.1f} T"


def _runs(context: Context) -> list[dict[str, Any]]:
    """Functions that were never reachable count as dropped by the first."""
    runs = [vars(run) | {"rules": dict(run.rules)} for run in context.trace.runs]
    return [{**first, "nodes_before": context.module.n_nodes_read} for first in runs[:1]] + runs[1:]


def whole_sizes(report: dict[str, Any]) -> tuple[int, int]:
    """Before and after. An older report knows only those of the graph."""
    before, after = (report.get(f"total_bytes_{side}", report[f"bytes_{side}"]) for side in ("before", "after"))
    return before, after


def comparison_rows(report: dict[str, Any], max_ops: int) -> list[tuple[str, Any, Any]]:
    """(label, before, after): the ops that changed most, the others together, then all nodes and the model's bytes."""
    before, after = report["ops_before"], report["ops_after"]
    counts = [(op, before.get(op, 0), after.get(op, 0)) for op in before | after]
    counts.sort(key=lambda row: (-abs(row[1] - row[2]), -row[1], row[0]))
    rows: list[tuple[str, Any, Any]] = [*counts[:max_ops]]
    if rest := counts[max_ops:]:
        rows.append((f"{len(rest)} other ops", sum(row[1] for row in rest), sum(row[2] for row in rest)))
    rows.append(("nodes", report["nodes_before"], report["nodes_after"]))
    size_before, size_after = whole_sizes(report)
    rows.append(("bytes", format_bytes(size_before), format_bytes(size_after)))
    return rows
