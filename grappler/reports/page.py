"""One model's report, as a page and as a notebook's table."""

from collections.abc import Container, Sequence
from typing import Any

from grappler.reports.chart import layer_chart, pass_chart
from grappler.reports.conversion import OBSTACLE_HEADERS, conversion_heading, obstacle_rows
from grappler.reports.data import comparison_rows, cost_rows, whole_sizes
from grappler.reports.markup import Content, Element, render, tag
from grappler.reports.parts import change, figure, format_seconds, headline, page, section, table
from grappler.wording import format_bytes, format_shape

MAX_OPEN_ROWS = 12


def render_report(report: dict[str, Any]) -> str:
    runs, costs = report["passes"], report.get("costs")
    in_passes = f"{format_seconds(sum(run['seconds'] for run in runs))} in passes"
    return page(
        "optimization report",
        report["input"] or "A model in memory",
        headline(
            (report["nodes_before"], report["nodes_after"]),
            whole_sizes(report),
            figure("Time", format_seconds(report["seconds"]), tag("span", in_passes, class_="faint")),
        ),
        _cost_figures(costs) if costs else None,
        section("Notes", _list(report["notes"])) if report["notes"] else None,
        _conversion(report["conversion"]) if report.get("conversion") else None,
        _verification(report["verification"]) if report.get("verification") else None,
        _tuning(tuning) if (tuning := report.get("tuning")) and tuning["candidates"] else None,
        section("Passes", pass_chart(runs)) if runs else None,
        section("Heaviest layers", layer_chart(costs)) if costs and costs["flops"] else None,
        _ops(report),
        _weights(report["weights"]) if report.get("weights") else None,
        _constants(report["largest_constants"]),
        _calls(report["calls_not_inlined"]),
    )


def render_summary(report: dict[str, Any]) -> str:
    """It brings no style, so that it takes the notebook's and changes nothing else there."""
    comparison = table(("op", "before", "after"), comparison_rows(report, MAX_OPEN_ROWS))
    return render(tag("div", comparison, _list(report["notes"]) if report["notes"] else None))


def _cost_figures(costs: dict[str, Any]) -> Element:
    figures = (
        figure(label[0].upper() + label[1:], value, tag("span", remark, class_="faint"))
        for label, value, remark in cost_rows(costs)
    )
    return tag("div", *figures, class_="figures")


def _list(notes: list[str]) -> Element:
    return tag("ul", *(tag("li", note) for note in notes))


def _conversion(conversion: dict[str, Any]) -> Element:
    rows = obstacle_rows(conversion)
    rest = table(OBSTACLE_HEADERS, rows, numeric=()) if rows else tag("p", tag("code", conversion["command"]))
    return section("Conversion", tag("p", f"{conversion_heading(conversion)}:"), rest)


def _verification(verdict: dict[str, Any]) -> Element:
    return section("Verification", _list([part["summary"] for part in (verdict, verdict.get("runtime")) if part]))


def _tuning(tuning: dict[str, Any]) -> Element:
    def row(entry: dict[str, Any]) -> tuple[Content, ...]:
        times, speed_up = (entry["first_answer_seconds"], entry["latency_seconds"]), entry["speed_up"]
        return (
            tag("div", tag("code", entry["name"]), tag("small", entry["detail"]) if entry["detail"] else None),
            "chosen" if entry["name"] == tuning["chosen"] else entry["outcome"],
            *("" if seconds is None else format_seconds(seconds) for seconds in times),
            f"{speed_up['low']:.2f} to {speed_up['high']:.2f} against {entry['against']}" if speed_up else "",
        )

    headers = ("candidate", "outcome", "first answer", "latency", "speed-up")
    return _table_section("Tuning", headers, [*map(row, tuning["candidates"])], numeric=(2, 3))


def _ops(report: dict[str, Any]) -> Element:
    n_ops = len(report["ops_before"] | report["ops_after"])
    rows = [(op, before, after, change(before, after)) for op, before, after in comparison_rows(report, n_ops)[:n_ops]]
    return _table_section("Ops", ("op", "before", "after", "change"), rows, numeric=(1, 2, 3))


def _weights(weights: list[dict[str, Any]]) -> Element:
    rows = [
        (
            tag("div", tag("code", weight["name"]), tag("small", weight["reason"]) if weight["reason"] else None),
            f"{weight['stored_as'] or weight['dtype']} {format_shape(weight['shape'])}",
            format_bytes(weight["bytes_after"]),
            f"{weight['relative_error']:.1e}" if weight["stored_as"] else "",
        )
        for weight in sorted(weights, key=lambda weight: (-weight["relative_error"], -weight["bytes_after"]))
    ]
    return _table_section("Weights", ("node", "stored as", "size", "relative error"), rows, numeric=(1, 2, 3))


def _constants(constants: list[dict[str, Any]]) -> Element:
    rows = [
        (_node(c["name"], c["in_function"]), f"{c['dtype']} {format_shape(c['shape'])}", format_bytes(c["bytes"]))
        for c in constants
    ]
    return _table_section("Largest constants", ("node", "type", "size"), rows, numeric=(1, 2))


def _calls(calls: list[dict[str, str]]) -> Element:
    rows = [(_node(call["node"], call["in_function"]), tag("code", call["function"]), call["reason"]) for call in calls]
    return _table_section("Calls not inlined", ("node", "function", "why"), rows)


def _node(name: str, function: str) -> Element:
    return tag("div", tag("code", name), tag("small", f"in {function}") if function else None)


def _table_section(
    heading: str, headers: Sequence[str], rows: Sequence[Sequence[Content | int]], numeric: Container[int] = ()
) -> Element:
    """The first rows, and the rest a click away."""
    if not rows:
        return section(heading, tag("p", "None.", class_="faint"))
    rest = rows[MAX_OPEN_ROWS:]
    folded = tag("details", tag("summary", f"{len(rest):,} more"), table(headers, rest, numeric)) if rest else None
    return section(heading, table(headers, rows[:MAX_OPEN_ROWS], numeric), folded)
