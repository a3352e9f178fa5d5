"""A report to a file."""

import json
from typing import Any

from grappler.formats import atomic
from grappler.formats.paths import Place


def write_report(report: dict[str, Any], path: Place) -> None:
    """As a page or as JSON, by the suffix."""
    if path.suffix.lower() == ".html":
        from grappler.reports.page import render_report

        atomic.write_file(path, render_report(report).encode())
    else:
        atomic.write_file(path, (json.dumps(report, indent=1) + "\n").encode())
