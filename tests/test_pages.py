"""The HTML report, and the table that a notebook shows."""

from html.parser import HTMLParser

import pytest

import grappler
from grappler.reports.markup import render, tag
from grappler.reports.page import render_report, render_summary
from grappler.reports.style import STYLE
from support.batches import PRUNE, small_graph, write_model
from support.cli import run_cli

HOSTILE = "</title></svg><script>alert(1)</script>\"'><img src=//a onerror=b>&amp;"


class Parsed(HTMLParser):
    def __init__(self, html):
        super().__init__()
        self.tags, self.attributes, self.texts = [], [], []
        self.feed(html)

    def handle_starttag(self, tag, attributes):
        self.tags.append(tag)
        self.attributes += attributes

    def handle_data(self, data):
        self.texts.append(data)


@pytest.fixture
def result():
    return grappler.optimize(small_graph(), fetch="out", passes="pruning")


def report_naming(name, report):
    run = report["passes"][0] | {"name": name, "rules": {name: 1}}
    return report | {
        "input": name,
        "passes": [run],
        "ops_before": {name: 4},
        "ops_after": {name: 2},
        "largest_constants": [{"name": name, "in_function": name, "dtype": name, "shape": None, "bytes": 8}],
        "calls_not_inlined": [dict.fromkeys(("node", "in_function", "function", "reason"), name)],
        "notes": [name],
    }


def test_the_page_needs_no_network_and_no_script(tmp_path):
    model, path = write_model(tmp_path / "a.pb"), tmp_path / "report.html"
    assert run_cli("optimize", model, "-o", tmp_path / "b.pb", "--report", path, *PRUNE).status == 0
    page = Parsed(path.read_text(encoding="utf-8"))
    assert {"4 → 2", "-50.0%", "pruning", "Neg", STYLE} <= set(page.texts)
    assert "svg" in page.tags
    assert not {"script", "link", "img"} & set(page.tags)
    assert not {"src", "href"} & dict(page.attributes).keys()
    assert "url(" not in STYLE


@pytest.mark.parametrize("render_page", [render_report, render_summary])
def test_names_cannot_change_the_markup(result, render_page):
    plain, hostile = (Parsed(render_page(report_naming(name, result.report))) for name in ("plain", HOSTILE))
    assert (hostile.tags, hostile.attributes) == (plain.tags, plain.attributes)
    assert hostile.texts.count(HOSTILE) == plain.texts.count("plain") > 0


def test_attributes_are_escaped_and_control_characters_shown():
    parsed = Parsed(render(tag("a", "\x1b\u202e\udcff", title=HOSTILE, class_=None)))
    assert (parsed.attributes, parsed.texts) == ([("title", HOSTILE)], [r"\x1b\u202e\udcff"])


@pytest.mark.parametrize("n_runs", [0, 1, 60])
def test_each_run_of_a_pass_has_a_row_even_with_nothing_to_draw(result, n_runs):
    run = result.report["passes"][0] | {"nodes_before": 0, "nodes_after": 0, "seconds": 0, "rules": {"rule": 1}}
    page = Parsed(render_report(result.report | {"passes": [run] * n_runs, "nodes_before": 0}))
    assert page.texts.count("pruning") == n_runs


def test_a_long_table_is_folded_and_loses_no_row(result):
    ops = {f"Op{index}": index for index in range(100)}
    page = Parsed(render_report(result.report | {"ops_before": ops}))
    assert "details" in page.tags
    assert ops.keys() <= set(page.texts)


def test_a_notebook_gets_a_table_and_no_style_sheet(result):
    summary = Parsed(result._repr_html_())
    assert "table" in summary.tags
    assert "style" not in summary.tags
    assert summary.texts[3:6] == ["Neg", "3", "1"]
