"""Long chains of one op, taken apart from their end. Link by link, each step would undo the work of the one before."""

from collections.abc import Container
from functools import reduce

import numpy as np

from grappler.graph.core import Edit, Graph, Tensor
from grappler.ops.groups import ADDS, SPLIT_SLOTS
from grappler.passes.arithmetic.table import MAX_JOINED_INPUTS
from grappler.rewrite.trace import Trace
from grappler.schema import dtypes
from grappler.schema.dtypes import Array
from grappler_core import constants, ordering, queries, splice

MAX_LINKS = 64  # in one step, since `ordering.replace` recurses through those that wait for something

_CONCATS = frozenset({"ConcatV2"})
_SUMS = ADDS | {"Sub"}
_PRODUCTS = frozenset({"Mul"})


def _link(edit: Edit, root: int, tensor: Tensor, ops: Container[str]) -> int | None:
    """The tensor's node, if it has one of these ops and the root may take over its work."""
    node = edit.producer(tensor, ops)
    is_free = node is not None and edit.is_private(node) and splice.check_node(edit, root, node) == splice.ALLOWED
    return node if is_free else None


def _report(edit: Edit, trace: Trace, name: str, root: int, links: list[int]) -> None:
    edit.sweep()
    trace.hits[name] += len(links)
    for node in trace.subjects(edit):
        if node == root or (node in links and edit.is_dropped(node)):
            trace.changed(edit, node, f"is rewritten by {name}", root)


def nested_concats(graph: Graph) -> list[int]:
    return queries.matching(graph, dict.fromkeys(_CONCATS, _CONCATS))


def flatten_concats(edit: Edit, trace: Trace, nodes: list[int]) -> None:
    """Concat(Concat(x, y), z) => Concat(x, y, z), along one axis."""
    for root in reversed(nodes):
        if edit.producer((root, 0), _CONCATS) is None or (axis := _axis_of(edit, root)) is None:
            continue
        *parts, axis_tensor = edit.inputs(root)
        pending, flat, links = [(part, 0) for part in reversed(parts)], [], []
        while pending:
            part, depth = pending.pop()
            link = _link(edit, root, part, _CONCATS) if depth < MAX_LINKS else None
            if link is not None and _axis_of(edit, link) == axis and (nested := _movable_parts(edit, root, link)):
                links.append(link)
                pending += [(inner, depth + 1) for inner in reversed(nested)]
            else:
                flat.append(part)
        if links:
            kind = edit.catalog.modified(edit.kind(root), N=len(flat))
            ordering.replace(edit, root, kind, [*flat, axis_tensor], set(links))
            _report(edit, trace, "flatten_concats", root, links)


def _axis_of(edit: Edit, concat: int) -> int | None:
    axis = edit.constant(edit.input(concat, edit.n_inputs(concat) - 1))
    return int(axis.item()) if axis is not None and axis.size == 1 and axis.dtype.kind == "i" else None


def _movable_parts(edit: Edit, root: int, concat: int) -> list[Tensor]:
    if edit.n_inputs(concat) > MAX_JOINED_INPUTS or edit.attrs(concat)["T"] != edit.attrs(root)["T"]:
        return []
    parts = edit.inputs(concat)[:-1]
    if edit.op(parts[0][0]) in SPLIT_SLOTS and {producer for producer, _ in parts} == {parts[0][0]}:
        return []  # it may cancel the Split
    return [] if any([ordering.may_change_later(edit, part) for part in parts]) else parts


def chained_integer_steps(graph: Graph) -> list[int]:
    kinds = {kind for kind in graph.kinds_with_ops(_SUMS | _PRODUCTS) if kind.attrs.get("T") in dtypes.INTEGERS}
    patterns: dict[str, frozenset[str] | None] = {op: ops for ops in (_SUMS, _PRODUCTS) for op in ops}
    return [node for node in queries.matching(graph, patterns) if graph.kind(node) in kinds] if kinds else []


def combine_integer_steps(edit: Edit, trace: Trace, nodes: list[int]) -> None:
    """((x + 1) - 2) + 3 => x + 2, and likewise for products, of scalars. The rule for two steps takes any constants."""
    for root in reversed(nodes):
        if edit.producer((root, 0), _SUMS | _PRODUCTS) is None:
            continue
        ops = _SUMS if edit.op(root) in _SUMS else _PRODUCTS
        dtype = edit.attrs(root)["T"]
        node: int | None = root
        source, chain, numbers = (root, 0), list[int](), list[int]()
        max_links = MAX_LINKS if ordering.must_wait_for(edit, root) else edit.n_nodes
        while node is not None and len(chain) <= max_links and (step := _step_of(edit, node, dtype)) is not None:
            source = step[0]
            chain.append(node)
            numbers.append(step[1])
            node = _link(edit, root, source, ops)
        if len(chain) > 2 and not ordering.may_change_later(edit, source):
            first = edit.kind(chain[-1])  # it stays, with a constant made of all
            constant = ordering.add_constant(edit, "/y", _combined(first.op, numbers, dtype), chain[-1])
            ordering.replace(edit, root, first, [source, constant], set(chain[1:]))
            _report(edit, trace, "combine_integer_constants", root, chain[1:])


def _step_of(edit: Edit, node: int, dtype: int) -> tuple[Tensor, int] | None:
    """The node's other operand, and the number that it adds or multiplies by."""
    kind, (x, y) = edit.kind(node), edit.inputs(node)
    if kind.op != "Sub" and not edit.is_constant(y[0]):
        x, y = y, x
    if kind.attrs["T"] != dtype or (number := constants.scalar(edit, y, dtype)) is None:
        return None
    return x, -number if kind.op == "Sub" else number


def _combined(op: str, numbers: list[int], dtype: int) -> Array:
    """The operand with which this op does all the steps. It wraps around as they do."""
    if op in _PRODUCTS:
        total = reduce(lambda product, number: product * number % 2**64, numbers)
    else:
        total = -sum(numbers) if op == "Sub" else sum(numbers)
    return np.array(total % 2**64, np.uint64).astype(dtypes.to_numpy(dtype))
