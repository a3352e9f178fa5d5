"""Reports as HTML that needs no network and no script."""

from grappler.pages.index import render_index
from grappler.pages.report import render_report, render_summary

__all__ = ["render_index", "render_report", "render_summary"]
