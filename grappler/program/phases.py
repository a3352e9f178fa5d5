"""The inputs that say whether a model is being trained. They are found by what they steer, not by their names."""

from collections import Counter, defaultdict
from collections.abc import Iterable, Iterator
from functools import cached_property
from typing import NamedTuple

import numpy as np

from grappler.ops.groups import FUSED_BATCH_NORMS
from grappler.ops.traits import IFS, INPUTS, VARIABLES, op_set
from grappler.program import noise, statistics
from grappler.program.activations import Activation, Value
from grappler.program.program import Program
from grappler.program.scalars import CHOICES, Scalars, condition_of
from grappler.schema import dtypes
from grappler_core.flags import NEXT_ITERATION
from grappler_core.prune import close_fanin

_LAYERS = op_set("MatMul BatchMatMul BatchMatMulV2 Conv2D Conv3D DepthwiseConv2dNative Conv2DBackpropInput Einsum")
_SIGNS = noise.DRAWS | FUSED_BATCH_NORMS | statistics.WRITES | statistics.ROOTS | _LAYERS
_TRAINS, _OWN_STATISTICS, _STORED_STATISTICS = range(3)


class LearningPhase(NamedTuple):
    name: str  # of the placeholder
    value: dtypes.Array  # at inference
    role: str  # "flag", "keep_prob" or "rate"


def find_learning_phases(program: Program) -> list[LearningPhase]:
    """In the order of the graph, those that the caller feeds included."""
    top = Activation(program.module)
    return find_phases_among(top, top.graph.with_ops(INPUTS))


def find_phases_among(top: Activation, nodes: list[int], among: dtypes.Array | None = None) -> list[LearningPhase]:
    """`nodes` are placeholders, or constants to be taken for such. `among` masks the nodes whose steering counts."""
    candidates = {Value(top, node): shape for node in nodes if (shape := _shape_of_setting(top, node)) is not None}
    if not candidates:
        return []
    search = _Search(candidates)
    for choice in top.find(CHOICES, among):
        if search.has_open_flags:
            search.try_flag(choice)
    for draw in top.find(noise.UNIFORMS, among):
        for mask in noise.find_masks(draw) if len(search.found) < len(candidates) else ():
            search.try_rate(mask)
    return [
        LearningPhase(value.name, np.full(candidates[value], number, dtypes.to_numpy(value.attrs["dtype"])), role)
        for value, (number, role) in sorted(search.found.items(), key=lambda item: item[0].node)
    ]


def flag_that_stops(top: Activation, nodes: list[Value]) -> tuple[Value, float, Value] | None:
    """(an input, a value of it, one of the nodes), if the node is in a branch that is not taken at just that value."""
    inputs = (Value(top, node) for node in top.graph.with_ops(INPUTS) if _shape_of_setting(top, node) is not None)
    for flag in filter(_is_flag, inputs):
        off, on = (Scalars({flag: number}) for number in (0.0, 1.0))
        for node in nodes:
            if (stops := on.is_dead(node)) != off.is_dead(node):
                return flag, float(stops), node
    return None


def _shape_of_setting(top: Activation, node: int) -> tuple[int, ...] | None:
    """None unless the input may hold a single number."""
    kind = top.graph.kind(node)
    if kind.n_inputs is None or kind.attrs["dtype"] == dtypes.STRING or dtypes.to_numpy(kind.attrs["dtype"]) is None:
        return None
    shape = kind.fact.shape if kind.op == "Const" else top.module.shapes.declared_shape(kind)
    return () if not shape else (1,) if shape == (1,) else None


def _is_flag(value: Value) -> bool:
    return value.attrs["dtype"] == dtypes.BOOL or value.attrs["dtype"] in dtypes.INTEGERS


class _Search:
    def __init__(self, candidates: Iterable[Value]) -> None:
        self._open: dict[Value, float | None] = dict.fromkeys(candidates)
        self._flags = set(filter(_is_flag, self._open))
        self.found: dict[Value, tuple[float, str]] = {}

    @property
    def has_open_flags(self) -> bool:
        return not self._flags <= self.found.keys()

    def _trials(self, value: Value) -> Iterator[tuple[Value, float, Scalars]]:
        """0 and 1 for each input behind the value that is still in doubt."""
        scalars = Scalars(self._open)
        scalars.of(value)
        for unknown in scalars.unknowns:
            if unknown in self._open and unknown not in self.found:
                yield from ((unknown, number, Scalars(self._open | {unknown: number})) for number in (0.0, 1.0))

    def try_rate(self, mask: noise.Mask) -> None:
        if not mask.has_one_chance or not (droppings := noise.droppings(mask)):
            return
        # The forward pass comes first. The gradient of its Select applies the mask both ways round.
        first = min(droppings, key=lambda use: (use.node.activation is not mask.value.activation, use.node.node))
        for candidate, number, scalars in self._trials(mask.threshold):
            if mask.chance(scalars) == first.keeps_at:
                role = "flag" if _is_flag(candidate) else "keep_prob" if number else "rate"
                self.found.setdefault(candidate, (number, role))

    def try_flag(self, choice: Value) -> None:
        condition, ways = condition_of(choice) or (choice.input(0) if choice.op in IFS else None, [])
        if condition is None:
            return
        numbers: dict[tuple[Value, bool], list[float]] = defaultdict(list)
        for candidate, number, scalars in self._trials(condition):
            if candidate in self._flags and (holds := scalars.of(condition)) is not None:
                numbers[candidate, bool(holds)].append(number)
        if numbers and (at_inference := _side_that_serves(choice, ways)) is not None:
            for (candidate, outcome), found in numbers.items():
                if outcome == at_inference and len(found) == 1:
                    self.found[candidate] = found[0], "flag"


def _side_that_serves(choice: Value, ways: list[Value]) -> bool | None:
    """The condition's value at inference, if one side is the other in training mode."""
    activation = choice.activation
    for index, way in enumerate(ways):
        if statistics.variable_of(ways[1 - index]) and statistics.batch_behind(way.origin(noise.RESHAPES)):
            return bool(index)
    if choice.op in IFS:
        sides = [callee.find(_SIGNS) for callee in activation.callees(choice.node)]
    else:
        first, second = (_behind(way, choice) for way in ways)
        sides = [activation.find(_SIGNS, first & ~second), activation.find(_SIGNS, second & ~first)]
    if len(sides) != 2:
        return None
    if_true, if_false = (_Side(list(side)) for side in sides)
    return False if if_true.trains(if_false) else True if if_false.trains(if_true) else None


def _behind(way: Value, choice: Value) -> dtypes.Array:
    """A mask of the nodes that lead to one side of a choice: in a TF1 loop, those of the same iteration."""
    graph = way.activation.graph
    is_behind = close_fanin(graph, roots=[way.node]) > 0
    if is_behind[choice.node]:
        is_behind[:], queue = False, [way.node]
        for node in queue:
            if not is_behind[node] and not graph.has(node, NEXT_ITERATION):
                is_behind[node] = True
                queue += [*(source for source, _ in graph.inputs(node)), *graph.controls(node)]
    return is_behind


class _Side:
    """What only one side of a choice runs."""

    def __init__(self, nodes: list[Value]) -> None:
        self._nodes = nodes
        self.signs = Counter(map(_sign_of, nodes))

    @cached_property
    def weights(self) -> set[object]:
        operands = (value for node in self._nodes if node.op in _LAYERS for value in node.inputs)
        origins = (value.origin({"ReadVariableOp", "Cast"}) for value in operands)
        return {
            origin.kind if origin.op == "Const" else origin for origin in origins if origin.op in VARIABLES | {"Const"}
        }

    def trains(self, other: "_Side") -> bool:
        # A choice between two networks is no learning phase, though one of them has dropout.
        if not self.weights <= other.weights:
            return False
        # A layer norm has its own statistics too, but no twin with stored ones.
        swaps_statistics = (
            self.signs[_OWN_STATISTICS] > other.signs[_OWN_STATISTICS]
            and self.signs[_STORED_STATISTICS] < other.signs[_STORED_STATISTICS]
        )
        return swaps_statistics or (self.signs[_TRAINS] > 0 and not other.signs[_TRAINS])


def _sign_of(node: Value) -> int | None:
    op = node.op
    if op in FUSED_BATCH_NORMS:
        return _OWN_STATISTICS if node.attrs["is_training"] else _STORED_STATISTICS
    if op in noise.UNIFORMS:
        trains = any(mask.has_one_chance and noise.droppings(mask) for mask in noise.find_masks(node))
    elif op in noise.NORMALS:
        trains = bool(noise.find_jitter(node))
    elif op in statistics.WRITES:
        trains = bool(statistics.averaged_by(node, Scalars()))
    else:
        trains = op in statistics.ROOTS and statistics.variance_under(node, Scalars()) is not None
    return _TRAINS if trains else None
