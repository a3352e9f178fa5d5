"""Finds the nodes that cannot take the shapes which --shape gives their inputs."""

import copy
import math
from collections.abc import Callable

from grappler.deploy.values import is_compatible
from grappler.errors import InputError
from grappler.functions.body import Scope
from grappler.ops.facts import Attrs, Fact
from grappler.ops.traits import op_set
from grappler.passes.driver import Plan, run_plan
from grappler.passes.table import passes_named
from grappler.program.initialization import ends_of
from grappler.program.program import Program
from grappler.program.survey import json_shape
from grappler.rewrite.context import Context, Settings
from grappler.wording import format_shape
from grappler_core import queries
from grappler_core.flags import FED, FETCHABLE, NAMED, ROLES, SWITCH


def _sizes(dims: tuple[object, ...] | None) -> list[int] | None:
    """None unless all are known."""
    sizes = [size for size in dims or () if isinstance(size, int)]
    return sizes if dims is not None and len(sizes) == len(dims) else None


def _reshapes(attrs: Attrs, x: Fact, shape: Fact) -> bool:
    source, target = _sizes(x.shape), _sizes(shape.elements)
    if source is None or target is None:
        return True
    n_elements, n_asked = math.prod(source), math.prod(size for size in target if size != -1)
    return (n_asked == 0 or n_elements % n_asked == 0) if -1 in target else n_elements == n_asked


def _broadcasts(attrs: Attrs, a: Fact, b: Fact) -> bool:
    pairs = zip(reversed(a.shape or ()), reversed(b.shape or ()), strict=False)
    return all(1 in (x, y) or is_compatible((x,), (y,)) for x, y in pairs)


def _multiplies(attrs: Attrs, a: Fact, b: Fact) -> bool:
    left, right = ((None, None) if x.shape is None else x.shape for x in (a, b))
    if len(left) != 2 or len(right) != 2:
        return False
    return is_compatible((left[not attrs["transpose_a"]],), (right[attrs["transpose_b"]],))


def _concatenates(attrs: Attrs, *inputs: Fact) -> bool:
    axes, shapes = _sizes(inputs[-1].elements), [x.shape for x in inputs[:-1] if x.shape]
    if not axes:
        return True
    rests = [shape[: axes[0] % len(shape)] + shape[axes[0] % len(shape) + 1 :] for shape in shapes]
    return all(is_compatible(rests[0], rest) for rest in rests)


def _convolves(attrs: Attrs, x: Fact, filter: Fact) -> bool:
    if x.shape is None or filter.shape is None:
        return True
    if len(x.shape) < 4 or len(filter.shape) != 4:
        return False
    depths = _sizes((x.shape[-3 if attrs["data_format"] == b"NCHW" else -1], filter.shape[2]))
    return depths is None or not depths[1] or depths[0] % depths[1] == 0  # a multiple makes it grouped


# Whether a node may take such inputs: the ops in which a model's sizes are usually fixed.
_ACCEPTS: dict[str, Callable[..., bool]] = {
    "Reshape": _reshapes,
    "MatMul": _multiplies,
    "ConcatV2": _concatenates,
    "Conv2D": _convolves,
    "EnsureShape": lambda attrs, x: is_compatible(x.shape, attrs["shape"]),
    **dict.fromkeys(op_set("Add AddV2 Sub Mul RealDiv Maximum Minimum SquaredDifference"), _broadcasts),
}


def check_shapes(program: Program, notes: list[str]) -> None:
    """InputError if an output needs such a node. It is only a note if the node may never run."""
    graph = program.module.top.graph
    outputs, fed = ends_of(program, graph)
    inlined = copy.copy(program.module)
    roles = dict.fromkeys(outputs, NAMED) | dict.fromkeys(fed, NAMED | FED)
    marked = graph.marked(roles, 0 if outputs else FETCHABLE, cleared=ROLES)
    inlined.top, inlined.exported = Scope("", marked), []
    context = Context(inlined, Settings(erase_noinline=True, one_device=True))
    run_plan(Plan(passes_named("pruning", "function"), n_rounds=1, optimize_functions=False), context)
    graph = inlined.top.graph
    facts, in_a_branch = context.facts(graph), queries.downstream_of(graph, graph.having(SWITCH))
    for node in graph.with_ops(_ACCEPTS):
        kind, inputs = graph.kind(node), [facts.of(tensor) for tensor in graph.inputs(node)]
        if kind.n_inputs == len(inputs) and not graph.is_fed(node) and not _ACCEPTS[kind.op](kind.attrs, *inputs):
            shapes = [x.shape for x in inputs[: -1 if kind.op == "ConcatV2" else None]]
            if kind.op == "Reshape":
                shapes[1] = inputs[1].elements
            listed = " and ".join(format_shape(json_shape(shape)) for shape in shapes)
            text = f"--shape contradicts the graph: the {kind.op} {graph.name(node)!r} would get {listed}"
            if outputs and not in_a_branch[node]:
                raise InputError(f"{text}. Export the model with that shape, or with the size left unknown")
            notes.append(text)
            return
