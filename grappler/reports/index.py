"""A batch's page: a row for each model, with a link to its report."""

from collections.abc import Sequence
from typing import Any
from urllib.parse import quote

from grappler.reports.markup import Content, tag
from grappler.reports.parts import change, figure, format_seconds, headline, page, section, table
from grappler.wording import format_bytes


def render_index(records: list[dict[str, Any]], out_dir: str) -> str:
    """`records` are the lines of the summary. `out_dir` starts a link from this page into the batch's folder."""
    failed = [record for record in records if record["status"] == "failed"]
    done = [record for record in records if record["status"] != "failed"]
    n_skipped = sum(record["status"] == "skipped" for record in done)

    def totals(quantity: str) -> tuple[int, int]:
        return sum(r[f"{quantity}_before"] for r in done), sum(r[f"{quantity}_after"] for r in done)

    remark = tag("span", f"{n_skipped:,} skipped, {len(failed):,} failed", class_="failed" if failed else "faint")
    failures = [(record["input"], tag("span", record["error"], class_="failed")) for record in failed]
    obstacles = [(record["input"], record["obstacles"]) for record in done if record["obstacles"]]
    headers = ("model", "status", "nodes before", "after", "change", "size before", "after", "time")
    rows = [_row(record, out_dir) for record in done]
    return page(
        "batch report",
        "1 model" if len(records) == 1 else f"{len(records):,} models",
        headline(
            totals("nodes"),
            totals("total_bytes"),
            figure("Models", f"{len(done) - n_skipped:,} optimized", remark),
        ),
        section("Failures", table(("model", "reason"), failures)) if failures else None,
        section("Written, but will not convert", table(("model", "reason"), obstacles)) if obstacles else None,
        section("Models", table(headers, rows, numeric=range(1, len(headers)))) if rows else None,
    )


def _row(record: dict[str, Any], out_dir: str) -> Sequence[Content | int]:
    return (
        tag("a", record["output"], title=record["input"], href=out_dir + quote(record["page"])),
        tag("span", record["status"], class_=record["status"]),
        record["nodes_before"],
        record["nodes_after"],
        change(record["nodes_before"], record["nodes_after"]),
        format_bytes(record["total_bytes_before"]),
        format_bytes(record["total_bytes_after"]),
        format_seconds(record["seconds"]),
    )
