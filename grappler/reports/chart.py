"""Bar charts in SVG. Each run of a pass, or each layer, is a row, so many make a chart longer, not denser."""

from collections.abc import Iterator
from typing import Any

from grappler.reports.data import format_large
from grappler.reports.markup import Element, tag
from grappler.reports.parts import format_count, format_seconds
from grappler.wording import format_shape

WIDTH, ROW_HEIGHT, BAR_HEIGHT = 960, 21, 13
# Where the columns lie: bars and names by their left edge, numbers by their right.
NAME_X, NODE_BAR_X, NODES_X, CHANGE_X, TIME_BAR_X = 46, 265, 675, 750, 780
NODE_BAR_WIDTH, TIME_BAR_WIDTH = 340, 110
OP_X, SHAPE_X, FLOPS_BAR_X, FLOPS_X, FLOPS_BAR_WIDTH = 370, 530, 665, 900, 170
MAX_NAME_CHARS, MAX_CELL_CHARS = 50, 21


def pass_chart(runs: list[dict[str, Any]]) -> Element:
    most_nodes = max(1, *(max(run["nodes_before"], run["nodes_after"]) for run in runs))
    most_seconds = max(run["seconds"] for run in runs) or 1
    header = tag(
        "g",
        _label("round", 0),
        _label("pass", NAME_X),
        _number("nodes after", NODES_X),
        _number("change", CHANGE_X),
        _number("time", WIDTH),
        class_="faint",
    )
    rows = [header]
    for index, run in enumerate(runs):
        starts_round = index == 0 or run["round"] != runs[index - 1]["round"]
        rows.append(
            tag(
                "g",
                *((tag("line", x2=WIDTH), _label(str(run["round"]), 0)) if starts_round else ()),
                *_cells(run, NODE_BAR_WIDTH / most_nodes, TIME_BAR_WIDTH / most_seconds),
                class_="faint" if run["nodes_before"] == run["nodes_after"] else None,
                transform=f"translate(0 {len(rows) * ROW_HEIGHT})",
            )
        )
    return tag("svg", *rows, viewBox=f"0 0 {WIDTH} {len(rows) * ROW_HEIGHT}", aria_label="Nodes and time by pass")


def _cells(run: dict[str, Any], node_width: float, second_width: float) -> Iterator[Element]:
    before, after = run["nodes_before"], run["nodes_after"]
    yield tag("title", ", ".join(f"{rule}: {hits:,}" for rule, hits in run["rules"].items()) or run["name"])
    yield _label(run["name"], NAME_X)
    yield _bar("added" if after > before else "removed", NODE_BAR_X, max(before, after) * node_width)
    yield _bar("kept", NODE_BAR_X, min(before, after) * node_width)
    yield _number(format_count(after), NODES_X)
    if after != before:
        yield _number(f"{after - before:+,}", CHANGE_X, "fewer" if after < before else "more")
    yield _bar("time", TIME_BAR_X, run["seconds"] * second_width)
    yield _number(format_seconds(run["seconds"]), WIDTH)


def layer_chart(costs: dict[str, Any]) -> Element:
    layers, total_flops = costs["heaviest"], costs["flops"]
    titles = _label("node", 0), _label("op", OP_X), _label("result", SHAPE_X)
    rows = [tag("g", *titles, _number("FLOPs", FLOPS_X), _number("share", WIDTH), class_="faint")]
    for layer in layers:
        shape = format_shape(layer["shape"])
        rows.append(
            tag(
                "g",
                tag("title", f"{layer['name']}: {layer['op']} {shape}, {layer['flops']:,} FLOPs"),
                tag("line", x2=WIDTH),
                _label(_ending(layer["name"], MAX_NAME_CHARS), 0),
                _label(_ending(layer["op"], MAX_CELL_CHARS), OP_X),
                _label(_ending(shape, MAX_CELL_CHARS), SHAPE_X),
                _bar("kept", FLOPS_BAR_X, layer["flops"] / layers[0]["flops"] * FLOPS_BAR_WIDTH),
                _number(format_large(layer["flops"]), FLOPS_X),
                _number(f"{layer['flops'] / total_flops:.1%}", WIDTH),
                transform=f"translate(0 {len(rows) * ROW_HEIGHT})",
            )
        )
    return tag("svg", *rows, viewBox=f"0 0 {WIDTH} {len(rows) * ROW_HEIGHT}", aria_label="FLOPs of the heaviest layers")


def _ending(text: str, max_chars: int) -> str:
    return text if len(text) <= max_chars else f"\N{HORIZONTAL ELLIPSIS}{text[1 - max_chars :]}"


def _label(text: str, x: int) -> Element:
    return tag("text", text, x=x, y=BAR_HEIGHT + 2)


def _number(text: str, x: int, style: str | None = None) -> Element:
    return tag("text", text, x=x, y=BAR_HEIGHT + 2, text_anchor="end", class_=style)


def _bar(style: str, x: int, width: float) -> Element:
    return tag("rect", x=x, y=(ROW_HEIGHT - BAR_HEIGHT) / 2, width=max(width, 1), height=BAR_HEIGHT, rx=2, class_=style)
