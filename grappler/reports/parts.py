"""What the pages are made of."""

from collections.abc import Callable, Container, Iterable, Sequence

from grappler._version import __version__
from grappler.reports.markup import Content, Element, render, tag
from grappler.reports.style import STYLE
from grappler.wording import format_bytes


def page(kind: str, title: str, *sections: Content) -> str:
    head = tag(
        "head",
        tag("meta", charset="utf-8"),
        tag("meta", name="viewport", content="width=device-width, initial-scale=1"),
        tag("meta", http_equiv="Content-Security-Policy", content="default-src 'none'; style-src 'unsafe-inline'"),
        tag("title", f"{title} · grappler"),
        tag("style", STYLE),
    )
    header = tag("header", tag("p", f"grappler {__version__} · {kind}", class_="faint"), tag("h1", title))
    return f"<!DOCTYPE html>\n{render(tag('html', head, tag('body', tag('main', header, *sections)), lang='en'))}\n"


def section(heading: str, *content: Content) -> Element:
    return tag("section", tag("h2", heading), *content)


def table(headers: Sequence[str], rows: Iterable[Sequence[Content | int]], numeric: Container[int] = ()) -> Element:
    """`numeric` columns are right-aligned."""

    def row_of(cell_tag: str, cells: Sequence[Content | int]) -> Element:
        shown = (format_count(cell) if isinstance(cell, int) else cell for cell in cells)
        return tag("tr", *(tag(cell_tag, c, class_="number" if i in numeric else None) for i, c in enumerate(shown)))

    return tag("table", tag("thead", row_of("th", headers)), tag("tbody", *(row_of("td", row) for row in rows)))


def headline(nodes: tuple[int, int], n_bytes: tuple[int, int], last: Element) -> Element:
    """The nodes and the bytes, before and after, and one more figure."""
    return tag(
        "div",
        _comparison("Nodes", *nodes, format_count),
        _comparison("Size", *n_bytes, format_bytes),
        last,
        class_="figures",
    )


def figure(label: str, value: str, remark: Content) -> Element:
    return tag("div", tag("span", label, class_="faint"), tag("strong", value), remark, class_="figure")


def _comparison(label: str, before: int, after: int, format: Callable[[int], str]) -> Element:
    return figure(label, f"{format(before)} → {format(after)}", change(before, after))


def change(before: int, after: int) -> Element:
    if before == after:
        return tag("span", "same", class_="faint")
    if not before:
        return tag("span", "new", class_="more")
    text = f"{after / before - 1:+.1%}" if after < 2 * before else f"{after / before:,.1f}\N{MULTIPLICATION SIGN}"
    return tag("span", text, class_="fewer" if after < before else "more")


def format_count(count: int) -> str:
    return f"{count:,}"


def format_seconds(seconds: float) -> str:
    return f"{seconds * 1000:.1f} ms" if seconds < 1 else f"{seconds:,.2f} s"
